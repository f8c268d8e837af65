"""Trains a tiny language model on a mixture of JSON Lines files.

    torchrun --standalone --nproc-per-node 2 examples/language_model.py run/

Kill it at any time. The same command goes on from the last checkpoint, also with another number of
ranks, other --weights, more --data or another --length.
"""

import argparse
import json
import os
import random
import sys
from pathlib import Path
from typing import Any

import torch
from tokenizers import CompiledTokenizer, Tokenizer, models, pre_tokenizers
from torch import Tensor, distributed, nn

import headrace as hr

WIDTH = 32
LENGTH_MAX = 2048
SAVE_EVERY = 20
EOS = "<|endoftext|>"
TOPICS = {
    "mill": ["the miller|his son|a carter", "grinds|weighs|sells", "wheat.|rye.|the barley."],
    "river": ["a heron|the otter|our ferry", "crosses|follows|leaves", "the weir.|a stream."],
}


def make_dataset(args: argparse.Namespace, tokenizer: CompiledTokenizer) -> hr.Dataset:
    inputs = {
        name: hr.jsonl(pattern).shuffle().repeat().tokenize("text", tokenizer, eos=args.eos)
        for name, pattern in dict(args.data).items()
    }
    weights = {name: float(weight) for name, weight in args.weights} or None
    return hr.mix(inputs, weights, by="ids").pack("ids", args.length).batch(args.batch_size)


class Model(nn.Module):  # type: ignore[misc]
    """One layer of attention, in which a token sees only the earlier ones of its document."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(LENGTH_MAX, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 2 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, ids: Tensor, segment_ids: Tensor, positions: Tensor) -> Tensor:
        """The loss of predicting each next token."""
        visible = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril()
        logits = self.head(self.layer(self.tokens(ids) + self.positions(positions), ~visible))
        continues = positions[:, 1:] > 0  # Neither a segment's first token nor padding.
        return nn.functional.cross_entropy(logits[:, :-1][continues], ids[:, 1:][continues].long())


def train(args: argparse.Namespace, tokenizer: CompiledTokenizer) -> None:
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model(tokenizer.get_vocab_size()))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = hr.Loader(make_dataset(args, tokenizer), rank="auto", output="torch")
    checkpoint = args.folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        changes = loader.load_state_dict(saved["loader"], allow_changes=True)
        report(f"Resuming at step {loader.step}. Changes: {'; '.join(changes) or 'none'}")
    if args.skip_to is not None and args.skip_to > loader.step:
        loader.seek(args.skip_to)

    with loader:
        batches, losses = iter(loader), {}
        while loader.step < args.steps:
            step = loader.step
            loss = model(**next(batches))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses[step] = loss.item()
            if loader.rank == 0 and (loader.step % SAVE_EVERY == 0 or loader.step == args.steps):
                # The loader's state is the same on all ranks, so one rank's will do.
                parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
                save(checkpoint, {name: part.state_dict() for name, part in parts.items()})
                report(f"Saved at step {loader.step}: loss {losses[step]:.2f}; {supplies(loader)}")
        if losses and loader.rank == 0:
            worst = max(losses, key=losses.__getitem__)
            place = loader.trace(worst)[0]["segments"][0]
            report(
                f"The highest loss was {losses[worst]:.2f}, at step {worst}. "
                f"That batch starts in {place['file']}, at byte {place['offset']}."
            )


def supplies(loader: hr.Loader) -> str:
    inputs = loader.stats()["inputs"]
    return ", ".join(f"{name} {each['units']:,} tokens" for name, each in inputs.items())


def report(text: str) -> None:
    if distributed.get_rank() == 0:
        print(text, flush=True)


def save(path: Path, state: dict[str, Any]) -> None:
    """Whenever the process dies, the file is either the old state or the new one."""
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_sample_data(folder: Path) -> None:
    """Two files of documents on each topic, and a tokenizer for their words."""
    rng = random.Random(0)
    for topic, grammar in TOPICS.items():
        for part in range(2):
            with (folder / f"{topic}-{part}.jsonl").open("w") as file:
                for _ in range(2000):
                    words = [rng.choice(slot.split("|")) for slot in grammar * rng.randint(1, 16)]
                    print(json.dumps({"text": " ".join(words)}), file=file)
    text = " ".join(slot.replace("|", " ") for grammar in TOPICS.values() for slot in grammar)
    vocabulary = {word: n for n, word in enumerate([EOS, "<unk>", *sorted({*text.split()})])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))


def parse_arguments(words: list[str]) -> argparse.Namespace:
    def pair(text: str) -> tuple[str, str]:
        name, value = text.split("=", 1)
        return name, value

    style = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=style)
    add = parser.add_argument
    add("folder", type=Path, help="for the checkpoint, and for sample data if there is no --data")
    add("--data", nargs="+", type=pair, metavar="NAME=PATTERN", help='JSON Lines with a "text"')
    add("--weights", nargs="+", type=pair, default=[], metavar="NAME=SHARE", help="of the tokens")
    add("--tokenizer", help="a tokenizer.json, or a model's name on the Hugging Face Hub")
    add("--eos", default=EOS, help="the token that ends each document")
    add("--length", type=int, default=64, help=f"of a row, up to {LENGTH_MAX}")
    add("--batch-size", type=int, default=8, help="for each rank")
    add("--steps", type=int, default=100, help="the step at which to stop")
    add("--skip-to", type=int, metavar="STEP", help="pass over the batches before this step")
    args = parser.parse_args(words)
    if args.data and not args.tokenizer:
        parser.error("--data needs a --tokenizer")
    if args.data and len(dict(args.data)) < len(args.data):
        parser.error("--data has a name twice")
    if args.length > LENGTH_MAX:
        parser.error(f"--length must be at most {LENGTH_MAX}")
    args.data = args.data or [(topic, str(args.folder / f"{topic}-*.jsonl")) for topic in TOPICS]
    return args


def main() -> None:
    args = parse_arguments(sys.argv[1:])
    if "RANK" not in os.environ:
        sys.exit(f"Start it with torchrun --standalone --nproc-per-node 2 {' '.join(sys.argv)}")
    distributed.init_process_group("gloo")
    name = args.tokenizer or str(args.folder / "tokenizer.json")
    if distributed.get_rank() == 0:
        args.folder.mkdir(parents=True, exist_ok=True)
        if not args.tokenizer and not os.path.exists(name):
            write_sample_data(args.folder)
    distributed.barrier()
    load = Tokenizer.from_file if os.path.exists(name) else Tokenizer.from_pretrained
    try:
        train(args, load(name).compile())
    except hr.Error as error:
        sys.exit(f"error: {error}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()

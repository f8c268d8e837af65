"""The workload of text.py on Headrace, and its two steps that no loader can spare."""

import itertools
import json
from collections.abc import Iterator

import text_data
from text_data import EOS, Job
from tokens_data import LENGTH

_TEXTS_AT_ONCE = 64


def on_headrace(job: Job) -> Iterator[int]:
    import headrace as hr

    documents = hr.jsonl(job.files()).tokenize("text", job.tokenizer, eos=EOS)
    with hr.Loader(documents.pack("ids", LENGTH).batch(job.batch_size), rank="auto") as loader:
        for batch in loader:
            yield text_data.count(job, batch["ids"])


def alone(job: Job) -> Iterator[int]:
    """It does not even take the ids out of the tokenizer's results."""
    tokenizer = text_data.compiled(job.tokenizer)
    for path in job.files()[job.rank :: job.world_size]:
        with path.open("rb") as file:
            while lines := [*itertools.islice(file, _TEXTS_AT_ONCE)]:
                texts = [json.loads(line)["text"] for line in lines]
                yield sum(map(len, tokenizer.encode_batch(texts))) + len(texts)


if __name__ == "__main__":
    text_data.main({"Headrace": on_headrace, "Parsing and tokenising alone": alone})

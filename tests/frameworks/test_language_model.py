"""The language-model example, as a user runs it."""

import contextlib
import json
import os
import re
import runpy
import subprocess
import sys

import psutil
import torch
from tokenizers import Tokenizer

import headrace as hr
from support import ROOT, await_line

EXAMPLE = ROOT / "examples" / "language_model.py"


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    return subprocess.Popen(
        [*launcher, "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", EXAMPLE, *arguments],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        stdout=subprocess.PIPE,
        text=True,
    )


def tokens_of(line):
    return [int(count.replace(",", "")) for count in re.findall(r"([\d,]+) tokens", line)]


def test_the_example_is_killed_on_two_ranks_and_changes_course_on_three(tmp_path):
    with torchrun(2, tmp_path, "--steps", "100000") as first:
        await_line(first, "Saved at step 20")
        processes = [launcher := psutil.Process(first.pid), *launcher.children()]
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes)

    state = torch.load(tmp_path / "checkpoint.pt")["loader"]
    example = runpy.run_path(str(EXAMPLE))
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    dataset = example["make_dataset"](example["parse_arguments"]([str(tmp_path)]), tokenizer)
    with hr.Loader(dataset, rank=1, world_size=2) as undisturbed:
        undisturbed.seek(state["step"])
        assert undisturbed.state_dict() == state
        before = [each["units"] for each in undisturbed.stats()["inputs"].values()]

    changes = "--weights", "mill=1", "river=4", "--length", "48"
    with torchrun(3, tmp_path, "--steps", str(state["step"] + 40), *changes) as second:
        resumed, *_, saved, traced = second.stdout.read().splitlines()
    assert second.returncode == 0
    assert f"Resuming at step {state['step']}" in resumed
    assert "weight" in resumed and "48" in resumed
    assert float(re.search(r"loss (\S+);", saved)[1]) < 1.5
    mill, river = (now - then for now, then in zip(tokens_of(saved), before, strict=True))
    assert 0.17 < mill / (mill + river) < 0.23

    path, offset = re.search(r"starts in (\S+), at byte (\d+)", traced).groups()
    with open(path, "rb") as file:
        file.seek(int(offset))
        assert "text" in json.loads(file.readline())

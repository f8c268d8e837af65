"""A trainer. It prints a line of JSON for each count and each checkpoint.

A checkpoint holds the loaders' states together with the batches taken since the last one. So a
killed rank's later batches count for as little as the weights that they would have changed.
"""

import argparse
import contextlib
import json
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import headrace as hr
from soak import jobs
from soak.checks import Batch, Violation, check_each_once

_STEPS_PER_ROUND = 2
_STEP_SECONDS = 0.1
_ROUNDS_PER_VALIDATION = 10
_VALIDATION_SIZE = 10


def _report(**message: object) -> None:
    print(json.dumps(message), flush=True)


def _batches(loader: hr.Loader) -> Iterator[Batch]:
    while True:
        epoch = loader.epoch
        for batch in loader:
            yield Batch(epoch, batch["id"][: loader.num_valid].tolist(), jobs.digest(batch))


def _open(name: str, job: jobs.Job, options: argparse.Namespace, state: Any) -> hr.Loader:
    common = {"seed": options.seed, "service": options.dispatcher, "memory": job.memory}
    if job.ordered:
        # Its batches are compared with those of one rank, so none is to be cut.
        share = {"rank": options.rank, "world_size": jobs.RANKS, "last_step": "pad"}
        loader = hr.Loader(job.dataset, **share, **common)
        if state:
            loader.load_state_dict(state)
    else:
        loader = hr.Loader(job.dataset, name=name, ordered=False, world_size=1, **common)
        loader.set_epoch(state or 0)
    loader.connect()
    return loader


def _validate(options: argparse.Namespace, number: int) -> None:
    dataset = jobs.validation(_VALIDATION_SIZE, python=number % 2 == 1)
    with hr.Loader(dataset, seed=number, service=options.dispatcher, world_size=1) as loader:
        ids = [id_ for batch in loader for id_ in batch["id"].tolist()]
    check_each_once(f"validation {number}", ids, _VALIDATION_SIZE)


def _count_round(agent: hr.Agent) -> int:
    """Counts a round, and waits for the other ranks. Returns its count."""
    count = agent.add(f"rounds/{agent.task}")
    counts = {int(key.split("/")[-1]): int(value) for key, value in agent.list("rounds").items()}
    _report(count=count, counts=[counts.get(rank, 0) for rank in range(jobs.RANKS)])
    key = f"scratch/{agent.task}/{count}"
    if not agent.compare_and_set(key, None, bytes(4096)):
        raise Violation(f"{key} was set twice")
    agent.progress(count)
    agent.barrier("round")
    if agent.delete(key) != 1:
        raise Violation(f"{key} was lost, or deleted twice")
    return count


def _train(options: argparse.Namespace, states: dict[str, Any], stop: threading.Event) -> None:
    all_jobs = jobs.all_jobs(options.data)
    with contextlib.ExitStack() as stack:
        loaders = {
            name: stack.enter_context(_open(name, job, options, states.get(name)))
            for name, job in all_jobs.items()
        }
        agent = stack.enter_context(hr.join(options.coordinator, options.rank, recoverable=True))
        agent.delete(f"scratch/{agent.task}")
        _report(found=int(agent.try_get(f"rounds/{agent.task}") or 0))
        feeds = {name: _batches(loader) for name, loader in loaders.items()}
        while not stop.is_set():
            count = _count_round(agent)
            taken: dict[str, list[Batch]] = {name: [] for name in feeds}
            for _ in range(_STEPS_PER_ROUND):
                for name, feed in feeds.items():
                    if all_jobs[name].ordered:
                        taken[name].append(next(feed))
                    else:  # Asking for the next batch acknowledges this one.
                        _report(stream=name, batch=next(feed))
                time.sleep(_STEP_SECONDS)
            states = {
                name: loader.state_dict() if all_jobs[name].ordered else loader.epoch
                for name, loader in loaders.items()
            }
            _report(taken=taken, states=states)
            if count % _ROUNDS_PER_VALIDATION == 0:
                _validate(options, count // _ROUNDS_PER_VALIDATION * jobs.RANKS + agent.task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--dispatcher", required=True)
    parser.add_argument("--coordinator", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--states", type=json.loads, required=True)
    options = parser.parse_args()
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    print("training", file=sys.stderr, flush=True)
    _train(options, options.states, stop)


if __name__ == "__main__":
    main()

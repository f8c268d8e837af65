import re
import subprocess
import sys

import pytest

from soak.checks import Batch, CounterChecker, EpochChecker, Violation, check_flat
from support import ROOT


@pytest.mark.timeout(300)  # It starts some twenty Python processes.
def test_a_short_soak_kills_each_kind_and_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # With this seed, no rank dies while the coordinator is down, which takes 12 s to find out.
    command = [sys.executable, "-m", "soak", "--minutes", "0", "--gap", "0.2", "--seed", "142"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    for kind in ("coordinator", "dispatcher", "rank", "worker"):
        assert re.search(rf"^{kind}: [1-9]\d* SIGKILL", result.stdout, re.MULTILINE)
    for job in ("indexed", "lanes", "stream"):
        assert re.search(rf"^{job}: [1-9]\d* epochs", result.stdout, re.MULTILINE)


def check_epoch(by_rank, ordered=True, death=None):
    """Two ranks read an epoch whose undisturbed batches are [0, 1], [2, 3] and [4]."""
    undisturbed = (lambda epoch: ["[0, 1]", "[2, 3]", "[4]"]) if ordered else None
    checker = EpochChecker("job", 5, 2, undisturbed)
    if death is not None:
        checker.on_death(death)
    for rank, batches in enumerate(by_rank):
        for ids in batches:
            checker.take(rank, Batch(0, ids, str(ids)))
        checker.take(rank, Batch(1, [], ""))
    return checker


def test_a_whole_epoch_is_counted():
    checker = check_epoch([[[0, 1], [4]], [[2, 3], []]])
    assert (checker.epochs, checker.samples, checker.with_repeats) == (1, 5, 0)


@pytest.mark.parametrize(
    ("by_rank", "words"),
    [
        ([[[0, 1], [4]], [[2], []]], r"epoch 0 lost 1 samples: \[3\]"),
        ([[[0, 1], [4]], [[2, 3], [4]]], r"epoch 0 repeated 1 samples: \[4\]"),
        ([[[2, 3], [4]], [[0, 1], []]], "other batches than an undisturbed run"),
        ([[[0, 1], [4]], [[2, 3]]], r"unequal steps: \[2, 1\]"),
    ],
)
def test_a_death_excuses_no_fault_of_an_ordered_job(by_rank, words):
    with pytest.raises(Violation, match=words):
        check_epoch(by_rank, death=1)


def test_a_consumers_death_excuses_a_repeat_but_no_loss():
    repeating = [[[0, 1], [4]], [[2, 3], [4]]]
    assert check_epoch(repeating, ordered=False, death=1).with_repeats == 1
    with pytest.raises(Violation, match="repeated 1"):
        check_epoch(repeating, ordered=False)
    with pytest.raises(Violation, match="lost 2"):
        check_epoch([[[0, 1]], [[4]]], ordered=False, death=1)


def test_a_counter_must_be_exact():
    checker = CounterChecker(0)
    checker.on_count(1, [1, 0])
    checker.on_start(2)
    with pytest.raises(Violation, match="counted to 2, and then found 1"):
        checker.on_start(1)
    with pytest.raises(Violation, match="added for time 3, was given 4"):
        checker.on_count(4, [4, 3])


def test_a_barrier_must_wait_for_all():
    checker = CounterChecker(0)
    for count, other in enumerate([0, 2, 2], 1):
        checker.on_count(count, [count, other])
    with pytest.raises(Violation, match="without all others"):
        checker.on_count(4, [4, 2])


@pytest.mark.parametrize(
    ("name", "leak_per_second"), [("heap KiB", 8), ("descriptors", 0.01), ("threads", 0.005)]
)
def test_a_slow_leak_is_growth_but_warming_up_and_a_spike_are_not(name, leak_per_second):
    seconds = range(1200)
    check_flat("worker", [{name: 100 * min(s, 100) + 10**6 * (s == 1199)} for s in seconds])
    with pytest.raises(Violation, match=f"worker grew from .* {name}"):
        check_flat("worker", [{name: int(s * leak_per_second)} for s in seconds])

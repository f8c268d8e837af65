"""JSON Lines to packed GPT-2 tokens, on one rank and on eight, against Zephon, Grain and LitData.

A figure is the CPU time of all processes for one pass, less that for a short pass, and so has no
part of starting up. That is shown by itself. Nothing is shuffled. Each loader runs with batches
of 8 and of 32 rows of 2,048 tokens. The table has both for Headrace, and each peer's lower figure.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import servers
import text_data
import usage
from tokens_data import LENGTH

_OURS = str(Path(__file__).with_name("text_ours.py"))
_PEERS = str(Path(__file__).with_name("text_peers.py"))
_RANKS = 8
_BATCH_SIZES = (8, 32)
_ROUNDS_MAX = 3
_TOKENS_FOR_A_SECOND = 10e6
_NANOSECONDS_MIN = 10  # For a token. The clock's ticks hide a ratio of less.
# Some systems drop what does not fill a step, and others pad it.
_MISSED_TOKENS_MAX = 2 * _RANKS * max(_BATCH_SIZES) * LENGTH

_ALONE, _HEADRACE = "Parsing and tokenising alone", "Headrace"
_OPTIMIZE, _STREAMING = "LitData's optimize", "LitData's streaming"
_ONLINE_PEERS = ("Zephon", "Grain")
_SYSTEMS = (_ALONE, _HEADRACE, *_ONLINE_PEERS, _OPTIMIZE, _STREAMING)
_NO_TELEMETRY = {
    "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}


class _Run(NamedTuple):
    system: str
    ranks: int
    batch_size: int  # Zero for a system that makes no batches.


class _Result(NamedTuple):
    start_seconds: float  # Of CPU, until the end of the first short pass.
    seconds: float
    tokens: float


def report(peer_python: str, rounds: int, seconds: float) -> None:
    os.environ.update(_NO_TELEMETRY)
    runs: dict[_Run, list[_Result]] = {
        _Run(system, ranks, batch_size): []
        for system in _SYSTEMS
        for ranks in ((1,) if system == _OPTIMIZE else (1, _RANKS))
        for batch_size in ((0,) if system in (_ALONE, _OPTIMIZE) else _BATCH_SIZES)
    }
    with tempfile.TemporaryDirectory() as scratch:
        prepare(folder := Path(scratch), seconds * _TOKENS_FOR_A_SECOND)
        subprocess.run([peer_python, _PEERS, "index", folder], check=True)
        # Systems take turns, so that a slow spell of the machine hits all alike.
        for _ in range(min(rounds, _ROUNDS_MAX)):
            for (system, ranks, batch_size), results in runs.items():
                if system == _STREAMING and results:  # Its ranks do little but start.
                    continue
                is_ours = system in (_ALONE, _HEADRACE)
                script = (sys.executable, _OURS) if is_ours else (peer_python, _PEERS)
                results.append(measure([*script, system, scratch, str(batch_size)], folder, ranks))
                print(f"{system} on {ranks}, {batch_size} rows: {results[-1]}", file=sys.stderr)
    _print_table({run: _median(results) for run, results in runs.items()})


def _median(results: list[_Result]) -> _Result:
    return _Result(*map(statistics.median, zip(*results, strict=True)))


def prepare(folder: Path, tokens: float) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copy(
        hf_hub_download("openai-community/gpt2", text_data.TOKENIZER), folder / text_data.TOKENIZER
    )
    text_data.write(folder, tokens)


def measure(command: list[str], folder: Path, ranks: int) -> _Result:
    """Starts the ranks with torchrun's variables, and keeps them in step."""
    port = servers.free_addresses(1)[0].rpartition(":")[2]
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "OMP_NUM_THREADS": "1"}
    shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
    shared |= {"GROUP_RANK": "0", "TORCHELASTIC_RUN_ID": port, "TMPDIR": str(folder)}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        cpu, tokens, processes = [usage.family_cpu_seconds()], [], []
        for rank in range(ranks):
            own = dict.fromkeys(("RANK", "LOCAL_RANK", "GLOBAL_RANK"), str(rank))
            pipes = subprocess.PIPE, subprocess.PIPE, log
            process = subprocess.Popen(command, 1, None, *pipes, env=shared | own, text=True)
            processes.append(stack.enter_context(process))
            stack.push(lambda kind, *_, process=process: process.kill() if kind else None)
        try:
            for _ in text_data.RUNS:
                tokens.append(_run_pass(processes))
                cpu.append(usage.family_cpu_seconds())
                for process in processes:
                    print(file=process.stdin)
        except (EOFError, BrokenPipeError):
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()}")
    return _Result(cpu[1] - cpu[0], (cpu[3] - cpu[2]) - (cpu[2] - cpu[1]), tokens[2] - tokens[1])


def _run_pass(processes: list[servers.Process]) -> int:
    """Returns the tokens that all ranks got."""
    tokens = 0
    while processes:
        lines = [*map(_next_line, processes)]
        tokens += sum(int(line.split()[1]) for line in lines if line != text_data.STEP)
        processes = [p for p, line in zip(processes, lines, strict=True) if line == text_data.STEP]
        for process in processes:
            print(file=process.stdin)
    return tokens


def _next_line(process: servers.Process) -> str:
    """Passes over what the libraries print."""
    for line in process.stdout or ():
        if line.startswith((text_data.STEP, text_data.END)):
            return line.strip()
    raise EOFError


def _print_table(results: dict[_Run, _Result]) -> None:
    tokens = results[_Run(_ALONE, 1, 0)].tokens
    for (system, ranks, _), result in results.items():
        if abs(result.tokens - tokens) > _MISSED_TOKENS_MAX:
            sys.exit(f"{system} gave {ranks} ranks {result.tokens:,.0f} of {tokens:,.0f} tokens")

    def cost(system: str, ranks: int, sizes: Sequence[int] = (0,)) -> float:
        seconds = min(results[_Run(system, ranks, size)].seconds for size in sizes)
        return max(0, seconds) / tokens * 1e9

    def row(system: str, sizes: Sequence[int]) -> tuple[float, float, float]:
        start = min(results[_Run(system, _RANKS, size)].start_seconds for size in sizes)
        return cost(system, 1, sizes), cost(system, _RANKS, sizes), start

    rows = {_ALONE: row(_ALONE, (0,))}
    rows |= {f"{_HEADRACE}, {size} rows": row(_HEADRACE, (size,)) for size in _BATCH_SIZES}
    rows |= {system: row(system, _BATCH_SIZES) for system in _ONLINE_PEERS}
    one, many, start = rows["LitData, any later pass"] = row(_STREAMING, _BATCH_SIZES)
    rows["LitData, with its optimize"] = one + cost(_OPTIMIZE, 1), many + cost(_OPTIMIZE, 1), start
    print(f"\n{tokens / 1e6:.0f} million tokens. CPU time of all processes, for a token:")
    print(f"\n| Text | One rank | Against alone | {_RANKS} ranks | Against one | Starting a rank |")
    print("|---|---|---|---|---|---|")
    for system, (one, many, start) in rows.items():
        cells = [system, f"{one:.0f} ns", f"{one / cost(_ALONE, 1):.2f}x", f"{many:.0f} ns"]
        cells += [
            f"{many / one:.2f}x" if one >= _NANOSECONDS_MIN else "",
            f"{start / _RANKS:.2f} s",
        ]
        print(f"| {' | '.join(cells)} |")

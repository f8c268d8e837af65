"""What processes use, as /proc tells it."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """Its own, and that of its children that have ended."""
    return sum(map(int, _stat(pid)[11:15])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid: int, measure: str) -> float:
    """`measure` is VmRSS, VmHWM, or Pss or Pss_Anon, which divide a page among its users."""
    text = Path(f"/proc/{pid}/{'smaps_rollup' if 'Pss' in measure else 'status'}").read_text()
    return sum(map(int, re.findall(rf"^{measure}:\s+(\d+)", text, re.MULTILINE))) * 1024 / 1e6


def family_cpu_seconds() -> float:
    return _over_family(cpu_seconds)


def family_megabytes(measure: str = "Pss") -> float:
    return _over_family(lambda pid: megabytes(pid, measure))


def _stat(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _over_family(read: Callable[[int], float]) -> float:
    """The sum for this process and all that descend from it, any of which may end meanwhile."""
    parents = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            parents[pid] = int(_stat(pid)[1])
    family, total = [os.getpid()], 0.0
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
        with contextlib.suppress(OSError):
            total += read(member)
    return total

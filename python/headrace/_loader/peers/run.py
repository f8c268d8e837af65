"""The training run that this process is a part of, as its launcher or framework tells it."""

import dataclasses
import hashlib
import os
import sys
from typing import Any

from headrace import _core
from headrace._base.errors import InvalidArgument

# With any of the first, these variables tell a run and an attempt from the others on a host.
_NAMING = ("MASTER_PORT", "SLURM_JOB_ID", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")
_QUALIFYING = ("MASTER_ADDR", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "SLURM_STEP_ID")


@dataclasses.dataclass(frozen=True)
class Run:
    name: str  # Equal for the processes of one attempt on one host.
    process: int  # The launcher's rank, which need not be the loader's.
    processes: int
    spans_hosts: bool | None  # None if the launcher does not say.


def find_run() -> Run | None:
    """None unless there are several processes, and something names their run."""
    process, processes, framework = _framework() or _launcher()
    if processes < 2:
        return None
    # The variables come first, because some ranks may not have started their framework yet.
    if any(name in os.environ for name in _NAMING):
        identity: Any = [os.environ.get(name) for name in _NAMING + _QUALIFYING]
    elif not (identity := framework):
        return None
    text = ascii((_core.version, os.geteuid(), processes, identity))
    name = hashlib.sha256(text.encode()).hexdigest()[:32]
    return Run(name, process, processes, _spans_hosts(processes))


def default_torch_store() -> Any:
    """That of the default process group, or None."""
    # Another thread may be in the middle of importing it.
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    is_started = c10d and hasattr(c10d, "_get_default_store") and c10d.is_initialized()
    return c10d._get_default_store() if c10d and is_started else None


def innermost(store: Any) -> Any:
    """The torch store that is behind any prefixes."""
    while (inner := getattr(store, "underlying_store", None)) is not None:
        store = inner
    return store


def jax_state() -> Any:
    """That of jax.distributed, or None unless it has been started. This starts no backend."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return state if state and state.client is not None else None


def _framework() -> tuple[int, int, object] | None:
    if (store := default_torch_store()) is not None:
        torch, inner = sys.modules["torch.distributed"], innermost(store)
        place = [getattr(inner, name) for name in ("host", "port", "path") if hasattr(inner, name)]
        return torch.get_rank(), torch.get_world_size(), place
    if (state := jax_state()) and state.num_processes > 1:
        return state.process_id, state.num_processes, state.coordinator_address
    return None


def _launcher() -> tuple[int, int, object]:
    try:
        launch = _core.find_launch()
    except InvalidArgument:  # The loader has been given its rank, so it does without.
        launch = None
    return (launch.rank, launch.world_size or 1, None) if launch else (0, 1, None)


def _spans_hosts(processes: int) -> bool | None:
    for name in ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"):
        if name in os.environ:
            return os.environ[name] != str(processes)
    hosts = os.environ.get("SLURM_STEP_NUM_NODES")
    is_slurms = hosts and os.environ.get("SLURM_STEP_NUM_TASKS") == str(processes)
    return hosts != "1" if is_slurms else None

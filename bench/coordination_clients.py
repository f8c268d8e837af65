"""One system's server, or its Python clients: SYSTEM serve|get|barrier PORT TASKS."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_BARRIERS = 20
_GET_SECONDS = 2

Client = tuple[Callable[[], object], Callable[[], object]]  # Gets the key; meets the others.

_kept: list[Any] = []


def serve(system: str, port: int, tasks: int) -> None:
    if system == "JAX":
        from jax._src.lib import _jax

        _kept.append(_jax.get_distributed_runtime_service(f"127.0.0.1:{port}", tasks))
    else:
        from torch.distributed import TCPStore

        _kept.append(TCPStore("127.0.0.1", port, is_master=True, wait_for_workers=False))
    print(f"listening on 127.0.0.1:{port}", flush=True)
    time.sleep(3600)


def connect(system: str, port: int, task: int) -> Client:
    if system == "JAX":
        from jax._src.lib import _jax

        jax = _jax.get_distributed_runtime_client(
            f"127.0.0.1:{port}", task, shutdown_on_destruction=False
        )
        jax.connect()
        jax.key_value_set_bytes(f"key{task}", b"value")
        return lambda: jax.blocking_key_value_get_bytes(
            "key0", 60_000
        ), lambda: jax.wait_at_barrier("b", 60_000)
    if system == "TCPStore":
        from torch.distributed import TCPStore

        store = TCPStore("127.0.0.1", port)
        store.set("key0", "value")
        return lambda: store.get("key0"), sys.exit
    import headrace as hr

    agent = hr.join(f"127.0.0.1:{port}", task)
    agent.set(f"key{task}", b"value")
    return lambda: agent.get("key0"), lambda: agent.barrier("b")


def time_get(get: Callable[[], object]) -> float:
    for _ in range(1000):
        assert get() == b"value"
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _GET_SECONDS:
        get()
        count += 1
    return elapsed / count


def time_barrier(meet: Callable[[], object]) -> float:
    for _ in range(3):
        meet()
    start = time.perf_counter()
    for _ in range(_BARRIERS):
        meet()
    return (time.perf_counter() - start) / _BARRIERS


def main() -> None:
    system, action, port, tasks = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
    if action == "serve":
        return serve(system, port, tasks)
    __import__({"JAX": "jax", "TCPStore": "torch"}.get(system, "headrace"))
    with ThreadPoolExecutor(tasks) as threads:
        _kept.extend(threads.map(lambda task: connect(system, port, task), range(tasks)))
        if action == "get":
            seconds = time_get(_kept[0][0])
        else:
            seconds = max(threads.map(lambda client: time_barrier(client[1]), _kept))
    print(seconds, flush=True)
    time.sleep(3600)  # It is killed, since some clients abort when they outlive their server.
    return None


if __name__ == "__main__":
    main()

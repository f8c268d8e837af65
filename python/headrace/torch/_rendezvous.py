"""torchrun --rdzv-backend headrace --rdzv-endpoint HOST:PORT."""

import os
from typing import Any

from torch.distributed.elastic.rendezvous import RendezvousConnectionError, dynamic_rendezvous

from headrace._base.errors import Error
from headrace.torch._store import Store

_STATE = "state"

State = tuple[bytes, Any]


class _Backend(dynamic_rendezvous.RendezvousBackend):  # type: ignore[misc]
    """One cell that is compared and swapped. A state is its own token."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @property
    def name(self) -> str:
        return "headrace"

    def get_state(self) -> State | None:
        try:
            state = self._store.get(_STATE) if self._store.check([_STATE]) else None
        except Error as error:
            raise RendezvousConnectionError(str(error)) from error
        return None if state is None else (state, state)

    def set_state(self, state: bytes, token: Any = None) -> tuple[bytes, Any, bool] | None:
        try:
            won, found = self._store._swap(_STATE, token, state)
        except Error as error:
            raise RendezvousConnectionError(str(error)) from error
        now = state if won else found
        return None if now is None else (now, now, won)


def create_handler(parameters: Any) -> Any:
    # Otherwise torchrun keeps one TCPStore for all attempts of workers that use env://.
    os.environ.setdefault("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    store = Store(
        parameters.endpoint,
        f"torchrun/{parameters.run_id}",
        timeout=parameters.get_as_int("read_timeout", 60),
        token_file=parameters.get("token_file"),
    )
    return dynamic_rendezvous.create_handler(store, _Backend(store), parameters)

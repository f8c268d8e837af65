"""The entry point of the torchrun backend.

PyTorch loads it in the middle of importing its own rendezvous package, so it imports nothing yet.
"""

from collections.abc import Callable
from typing import Any


def find_creator() -> Callable[[Any], Any]:
    def create(parameters: Any) -> Any:
        from headrace.torch._rendezvous import create_handler

        return create_handler(parameters)

    return create

"""The random generators that decide an epoch's order, and their states."""

import base64
import contextlib
import json
import random
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from headrace._worker.seeding import get_state, set_state

# By the generator's name: bytes for PyTorch's, and JSON values for the others.
States = dict[str, Any]

_KINDS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
GLOBAL = {"torch": torch.default_generator, "random": random, "numpy": np.random}
_STATE_BYTES_MAX = 1 << 20


def draw_seed(generator: Any) -> int:
    """The one draw that PyTorch's loader makes for an epoch, and its RandomSampler too."""
    return int(torch.empty((), dtype=torch.int64).random_(generator=generator))


def global_part(states: States) -> States:
    return {name: state for name, state in states.items() if name in GLOBAL}


class Generators:
    """The global generators, the loader's, and those that are attributes of `holders`."""

    def __init__(self, generator: Any, holders: Sequence[object]) -> None:
        found = {"generator": generator}
        for depth, holder in enumerate(holders):
            found |= {f"{depth}.{k}": v for k, v in getattr(holder, "__dict__", {}).items()}
        self._all: dict[str, Any] = dict(GLOBAL)
        for name, value in found.items():
            has_state = isinstance(value, _KINDS) and not isinstance(value, random.SystemRandom)
            if has_state and not any(value is known for known in self._all.values()):
                self._all[name] = value
        self.own = self._all.keys() - GLOBAL.keys()

    def states(self) -> States:
        return {name: get_state(generator) for name, generator in self._all.items()}

    def restore(self, states: States) -> None:
        for name, state in states.items():
            set_state(self._all[name], state)

    @contextlib.contextmanager
    def recording(self, draws: list[States], with_own: bool) -> Iterator[None]:
        """Appends to `draws` the earlier states of the generators that the block draws from."""
        before = self.states()
        try:
            yield
        finally:
            after = self.states()
            always = self.own if with_own else ()
            draws.append({k: v for k, v in before.items() if k in always or v != after[k]})

    def decode(self, texts: Mapping[str, str]) -> States:
        """Raises KeyError for a generator that is not here, and anything for a damaged state."""
        states: States = {}
        for name, text in texts.items():
            data = zlib.decompressobj().decompress(base64.b85decode(text), _STATE_BYTES_MAX)
            states[name] = (
                data if isinstance(self._all[name], torch.Generator) else json.loads(data)
            )
        before = self.states()
        try:
            self.restore(states)
        finally:
            self.restore(before)
        return states


def encode(states: States) -> dict[str, str]:
    def text(state: Any) -> str:
        data = state if isinstance(state, bytes) else json.dumps(state).encode()
        return base64.b85encode(zlib.compress(data)).decode()

    return {name: text(state) for name, state in states.items()}

"""Tokenizers in the form in which they travel to workers, and how they run there.

python/src/tokenizer.cc is the other side. Each library releases the GIL while it encodes.
"""

import abc
import contextlib
import dataclasses
import json
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

# Gives each text's ids as int64, in anything that has DLPack. Any thread may call it.
Encode = Callable[[list[str]], list[Any]]

_PARALLELISM = "TOKENIZERS_PARALLELISM"

_loaded: weakref.WeakValueDictionary[tuple["Encoder", bool], Encode] = weakref.WeakValueDictionary()
_settings_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Encoder(abc.ABC):
    """It adds no BOS or EOS, and its pickle is the same in every process."""

    library: Any  # The module, so that a pool's workers must have it, and caches note its version.
    definition: bytes = dataclasses.field(repr=False)  # JSON.
    parses_special: bool

    @abc.abstractmethod
    def build(self, is_trainer: bool) -> Encode: ...


class HuggingFace(Encoder):
    """Its definition is a tokenizer.json without truncation and padding."""

    def build(self, is_trainer: bool) -> Encode:
        tokenizer = self.library.Tokenizer.from_str(self.definition.decode())
        encode = batch_function(tokenizer, self.parses_special)
        # Headrace's own threads already fill the CPUs, and the library's do not survive a fork.
        if not is_trainer:
            _use_one_thread(self.library)
            return encode

        def encode_alone(texts: list[str]) -> list[Any]:
            with one_thread(self.library):
                return encode(texts)

        return encode_alone


class Tiktoken(Encoder):
    """Its definition is a list of the pattern, the ranks by Latin-1 text and the special tokens."""

    def build(self, is_trainer: bool) -> Encode:
        pattern, ranks, special = json.loads(self.definition)
        encoding = self.library.Encoding(
            "headrace",
            pat_str=pattern,
            mergeable_ranks={token.encode("latin-1"): rank for token, rank in ranks.items()},
            special_tokens=special,
        )
        allowed = set(special) if self.parses_special else set()
        options = {"allowed_special": allowed, "disallowed_special": ()}
        return lambda texts: [
            encoding.encode_to_numpy(text, **options).astype(np.int64) for text in texts
        ]


def load(encoder: Encoder, is_trainer: bool) -> Encode:
    """Stages with equal tokenizers, as in the inputs of a mix, share one."""
    key = encoder, is_trainer
    return _loaded.get(key) or _loaded.setdefault(key, encoder.build(is_trainer))


def batch_function(tokenizer: Any, parses_special: bool, adds_special: bool = False) -> Encode:
    """For a `tokenizers.Tokenizer` of any release, or a compiled one."""
    if hasattr(tokenizer, "encode_batch_fast"):  # Before release 1.0.
        options = {"add_special_tokens": adds_special}

        def encode(texts: list[str]) -> list[Any]:
            found = tokenizer.encode_batch_fast(texts, **options)
            return [np.array(each.ids, np.int64) for each in found]

        tokenizer.encode_special_tokens = not parses_special
        return encode
    compiled = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    options = {"add_special_tokens": adds_special, "encode_special_tokens": not parses_special}
    return lambda texts: [each.ids_dlpack for each in compiled.encode_batch(texts, **options)]


@contextlib.contextmanager
def one_thread(tokenizers: Any) -> Iterator[None]:
    """For the trainer's process, whose settings are the user's."""
    with _settings_lock:
        restore = _use_one_thread(tokenizers)
        try:
            yield
        finally:
            restore()


def _use_one_thread(tokenizers: Any) -> Callable[[], object]:
    """Returns what undoes that."""
    if hasattr(tokenizers, "set_max_threads"):
        threads = tokenizers.get_max_threads()
        tokenizers.set_max_threads(1)
        return lambda: tokenizers.set_max_threads(threads)
    before = os.environ.get(_PARALLELISM)
    os.environ[_PARALLELISM] = "false"
    if before is None:
        return lambda: os.environ.pop(_PARALLELISM, None)
    return lambda: os.environ.update({_PARALLELISM: before})

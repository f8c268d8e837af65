"""The method of a `Dataset` that turns text into tokens."""

from typing import Any, Literal, Self

import numpy as np

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import UserCode
from headrace._datasets.methods import Field, StageMethods, stage_method
from headrace._datasets.tokenizer_kinds import Snapshot, snapshot

Marker = int | str | Literal[False] | None


class TextStages(StageMethods):
    @stage_method
    def tokenize(
        self,
        field: Field,
        tokenizer: Any,
        *,
        into: Field = "ids",
        bos: Marker = None,
        eos: Marker = None,
        dtype: Any = "int32",
        parse_special: bool = False,
    ) -> Self:
        """Turns the text in `field` into an array of token ids. It never truncates or pads.

        Args:
            field: A dict's key, a tuple's index, or None if the sample itself is the text.
            tokenizer: One of `tokenizers`, `transformers` or tiktoken; the path or URL of a
                tokenizer.json or of its folder; or a model's name on the Hugging Face Hub.
            into: The field for the ids. With None, they replace the text.
            bos: The id or token that starts each text. None: what the tokenizer itself puts there,
                if anything. False: nothing.
            eos: Likewise, for the end.
            dtype: An integer type that holds every id of the vocabulary.
            parse_special: Whether "<|im_start|>" and the like in the text become special tokens.
        """
        message: dict[str, Any] = {
            "function": {"index": len(self._functions)},
            "field": check.field("field", field),
            "into": check.field("into", into),
            "dtype": (dtype := check.dtype("dtype", dtype)),
            "parses_special": check.flag("parse_special", parse_special),
        }
        self._then({"tokenize": message})  # Checks the type before anything is downloaded.
        taken = snapshot(tokenizer, message["parses_special"])
        token, last = taken.last
        _check_fit(f"the tokenizer's token {token!r} has id", last, dtype)
        message["bos"] = taken.bos if bos is None else _marker("bos", bos, taken, dtype)
        message["eos"] = taken.eos if eos is None else _marker("eos", eos, taken, dtype)
        for number in (*message["bos"], *message["eos"]):
            _check_fit("the tokenizer's post-processor adds", number, dtype)
        code = UserCode("tokenize", taken.encoder, may_draw=False)
        return self._then({"tokenize": message | {"tokenizer": taken.digest}}, code)


def _marker(name: str, given: object, taken: Snapshot, dtype: str) -> list[int]:
    if given is False:
        return []
    if isinstance(given, str):
        if given not in taken.ids:
            raise InvalidArgument(f"{name} is {given!r}, which is not a token of the tokenizer")
        return [taken.ids[given]]
    if given is True or not hasattr(given, "__index__"):
        raise check.wrong_type(name, 'an id, a token such as "</s>", None or False', given)
    _check_fit(f"{name} is", number := check.integer(name, given), dtype)
    if number > (last := taken.last[1]):
        raise InvalidArgument(
            f"{name} is {number}, but the tokenizer's ids end at {last}; add the token to it"
        )
    return [number]


def _check_fit(subject: str, number: int, dtype: str) -> None:
    if number > np.iinfo(dtype).max:
        raise InvalidArgument(f"{subject} {number}, which does not fit dtype {dtype}")

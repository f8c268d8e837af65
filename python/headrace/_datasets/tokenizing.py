"""The arguments of `tokenize`, as a Tokenize message and the function that it refers to."""

from collections.abc import Mapping
from typing import Any, Literal

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import UserCode
from headrace._datasets.tokenizer_kinds import snapshot

Marker = int | str | Literal[False] | None

_INTEGERS = {
    f"{kind}{bits}": 2 ** (bits - (kind == "int")) - 1
    for kind in ("int", "uint")
    for bits in (8, 16, 32, 64)
}


def describe(
    field: object,
    tokenizer: object,
    into: object,
    bos: object,
    eos: object,
    dtype: object,
    parse_special: object,
) -> tuple[dict[str, Any], UserCode]:
    message: dict[str, Any] = {
        "field": check.field("field", field),
        "into": check.field("into", into),
        "dtype": (type_name := check.dtype("dtype", dtype)),
        "parses_special": check.flag("parse_special", parse_special),
    }
    if type_name not in _INTEGERS:
        raise InvalidArgument(f"dtype must be an integer type, not {type_name}")
    taken = snapshot(tokenizer, message["parses_special"])
    last = max(taken.ids, key=taken.ids.__getitem__)
    if taken.ids[last] > _INTEGERS[type_name]:
        raise InvalidArgument(
            f"the tokenizer's token {last!r} has id {taken.ids[last]}, which does not fit dtype "
            f"{type_name}"
        )
    for name, given, own in (("bos", bos, taken.bos), ("eos", eos, taken.eos)):
        message[name] = own if given is None else _marker(name, given, taken.ids)
        for number in (number for number in message[name] if number > _INTEGERS[type_name]):
            raise InvalidArgument(f"{name} is {number}, which does not fit dtype {type_name}")
        for number in (number for number in message[name] if number > taken.ids[last]):
            raise InvalidArgument(
                f"{name} is {number}, but the tokenizer's ids end at {taken.ids[last]}; add the "
                "token to the tokenizer"
            )
    code = UserCode("tokenize", taken.encoder, may_draw=False)
    return message | {"tokenizer": taken.digest}, code


def _marker(name: str, given: object, ids: Mapping[str, int]) -> list[int]:
    if given is False:
        return []
    if isinstance(given, str):
        if given not in ids:
            raise InvalidArgument(f"{name} is {given!r}, which is not a token of the tokenizer")
        return [ids[given]]
    if given is True or not hasattr(given, "__index__"):
        raise check.wrong_type(name, 'an id, a token such as "</s>", None or False', given)
    return [check.integer(name, given)]

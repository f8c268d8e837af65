"""The methods of a `Dataset` that fill rows or batches with sequences, up to a size."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

from headrace._base import arguments as check
from headrace._base.errors import InvalidArgument
from headrace._code.user_code import UserCode
from headrace._datasets import padding
from headrace._datasets.methods import Field, StageMethods, stage_method, window_limits
from headrace._datasets.padding import Name

Json = dict[str, Any]
Names = Name | Sequence[Name]

_PACK_WINDOW_DOCUMENTS = 2**20


class SequenceStages(StageMethods):
    @stage_method
    def pack(
        self,
        fields: Names,
        length: int,
        *,
        split: bool = True,
        too_long: Literal["error", "split", "truncate", "drop"] | None = None,
        max_segments: int | None = None,
        outputs: Names | Mapping[Name, Any] | None = None,
        pad_value: padding.PadValue = 0,
        first_value: Mapping[Name, float] | None = None,
        window_rows: int = 512,
        window_bytes: int | str = "64MiB",
    ) -> Self:
        """Puts the samples' `fields`, in step, into rows of `length`. Each row is a dict.

        Args:
            fields: Those to pack, which have one length in each sample. The others are dropped.
            length: Of a row.
            split: Whether samples are laid end to end and cut where a row is full. Otherwise they
                stay whole, in the rows that they fit best, and the rows come in a random order.
            too_long: With `split=False`, for a sample longer than a row: "error" (the default),
                "split", "truncate" or "drop". The loader's `stats()` counts the last two.
            max_segments: The most samples, or parts of samples, in a row.
            outputs: Which of `segment_ids`, `positions`, `position_ids`, `cu_seqlens` and
                `max_seqlen` a row has beside `fields`. By default the first two. A dict gives their
                types, and may give those of `fields`.
            pad_value: One for all fields, or a dict of them by field.
            first_value: By field, what replaces the first value of each segment.
            window_rows: With `split=False`, samples are read until they would fill this many rows,
            window_bytes: or until they take this many bytes.
        """
        pack: Json = {
            "fields": [check.field("a field", name) for name in check.listed(fields)],
            "length": check.int64("length", length),
            "padding": padding.describe(pad_value),
        }
        if max_segments is not None:
            pack["max_segments"] = check.int64("max_segments", max_segments)
        if outputs is not None:
            pack["outputs"] = {"outputs": _outputs(outputs)}
        if first_value is not None:
            pack["first_values"] = padding.values_by_field("first_value", first_value)
        window = {
            "window_rows": check.int64("window_rows", window_rows),
            "window": window_limits(_PACK_WINDOW_DOCUMENTS, window_bytes),
        }
        if not check.flag("split", split):
            policy = _too_long("error" if too_long is None else too_long, "split", "truncate")
            pack |= {"split": False, "too_long": policy, **window}
        elif too_long not in (None, "split"):
            raise InvalidArgument(f"too_long={too_long!r} needs split=False")
        return self._then({"pack": pack})

    @stage_method
    def batch_by_size(
        self,
        length: Field | Callable[[Any], float],
        budget: float,
        *,
        max_rows: int | None = None,
        too_long: Literal["error", "alone", "drop"] = "error",
        pad_value: padding.PadValue = 0,
        pad_to_multiple: int | Mapping[Name, int] | None = None,
        collate: Callable[[list[Any]], Any] | None = None,
        window: int = 10_000,
        window_bytes: int | str = "64MiB",
    ) -> Self:
        """Makes padded batches of samples of similar length, in a random order.

        Args:
            length: The field whose length counts, None for the sample's own, or a function. A
                number stands for itself, and may be a float, such as seconds.
            budget: The most that a batch's rows times its longest length may come to.
            max_rows: The most samples in a batch.
            too_long: For a sample over the budget: "error", "alone" for a batch of its own, or
                "drop", which the loader's `stats()` counts.
            pad_value: One for all fields, or a dict of them by field.
            pad_to_multiple: For the first axis of all arrays, or a dict by field. The budget counts
                lengths that are integers with this padding.
            collate: Makes the batch from a list of samples, in place of padding and stacking.
            window: This many samples for each coordinated rank are sorted at a time,
            window_bytes: or this many bytes, but no fewer than fill one step.
        """
        sized: Json = {
            "budget": check.number("budget", budget),
            "too_long": _too_long(too_long, "alone"),
            "window": window_limits(window, window_bytes),
            "batch": {"padding": padding.describe(pad_value, multiple=pad_to_multiple)},
        }
        if max_rows is not None:
            sized["max_rows"] = check.int64("max_rows", max_rows)
        if multiple := _multiple_of(length, pad_to_multiple):
            sized["multiple"] = multiple
        functions = []
        if callable(length):
            sized["function"] = {"index": len(self._functions)}
            functions.append(UserCode("batch_by_size", length))
        else:
            sized["field"] = check.field("length", length)
        if collate is not None:
            sized["batch"]["collate"] = {"index": len(self._functions) + len(functions)}
            functions.append(UserCode("collate", check.function("collate", collate)))
        return self._then({"batch_by_size": sized}, *functions)


def _outputs(outputs: Names | Mapping[Name, Any]) -> list[Json]:
    pairs = (
        outputs.items()
        if isinstance(outputs, Mapping)
        else ((n, None) for n in check.listed(outputs))
    )
    return [
        {
            "field": check.field("a name in outputs", name),
            "dtype": "" if dtype is None else check.dtype(f"the type of {name!r}", dtype),
        }
        for name, dtype in pairs
    ]


def _too_long(policy: object, *others: str) -> Json:
    chosen = check.choice("too_long", policy, ("error", *others, "drop"))
    return {"drops_long": True} if chosen == "drop" else {"policy": chosen.upper()}


def _multiple_of(length: Any, multiples: Any) -> int:
    """To which the measured length is rounded: its field's own, or else the greatest. 0: none."""
    if isinstance(multiples, Mapping):
        is_own = isinstance(length, str | int) and length in multiples
        multiples = (
            multiples[length] if is_own else max(filter(None, multiples.values()), default=0)
        )
    return int(multiples or 0)

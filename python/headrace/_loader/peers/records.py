"""What a process tells the others of its run. It travels as JSON."""

import dataclasses
import json
from typing import Any

_ID_MAX = 2**63
_COUNT_MAX = 2**20


@dataclasses.dataclass(frozen=True)
class Offer:
    """A loader whose workers others may use. See service/peer_loader.h."""

    id: int
    workers: int
    threads: int
    token: str = dataclasses.field(repr=False)
    outline: str  # Its key without the code.
    key: str
    address: str = ""  # Empty while it has no port.
    summary: str = ""  # Of its code, if others need that to name a difference.


@dataclasses.dataclass(frozen=True)
class Record:
    process: int
    processes: int
    host: str
    ip: str = ""  # Its own, on the way to the framework's store.
    offers: tuple[Offer, ...] = ()

    def encode(self) -> bytes:
        return json.dumps(dataclasses.asdict(self), separators=(",", ":")).encode()


def decode(data: bytes, processes: int) -> Record | None:
    """None if it is malformed, or is of an attempt with another number of processes."""
    try:
        fields = json.loads(data)
        offers = tuple(_checked(Offer(**offer)) for offer in fields.pop("offers"))
        record: Record = _checked(Record(**fields, offers=offers))
        for offer in offers:
            bytes.fromhex(offer.key)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
    is_sane = all(0 < o.id < _ID_MAX and max(o.workers, o.threads) <= _COUNT_MAX for o in offers)
    return record if is_sane and record.process < processes == record.processes else None


def _checked(value: Any) -> Any:
    for field in dataclasses.fields(value):
        given = getattr(value, field.name)
        if field.type is int and not (type(given) is int and given >= 0):
            raise ValueError(field.name)
        if field.type is str:
            given.encode()  # Only text has this method, and it refuses what C++ cannot take.
    return value

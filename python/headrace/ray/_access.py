"""How the token travels: inside pickled arguments, which Ray neither logs nor shows."""

import dataclasses
import functools

from headrace._service import launch


class TokenFile:
    """A path to the token that holds in whichever process it is sent to."""

    def __init__(self, token: str) -> None:
        self._token = token

    def __fspath__(self) -> str:
        return _in_memory(self._token)

    def __repr__(self) -> str:
        return "<the token of a headrace.ray.Pool>"


@dataclasses.dataclass(frozen=True)
class Access:
    """What a Pool becomes when it is sent to a task or an actor."""

    address: str
    token_file: TokenFile


@functools.cache
def _in_memory(token: str) -> str:
    # It stays open, since a loader reads it only when it starts. SIGKILL leaves no file.
    return f"/proc/self/fd/{launch.token_descriptor(token.encode())}"

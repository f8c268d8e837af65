"""Asks a server how it is doing."""

import json
import os
from typing import Any

from headrace import _core
from headrace._base import arguments as check


def status(
    address: str | os.PathLike[str],
    *,
    timeout: float = 10.0,
    token_file: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """What `headrace status --json` prints, for a server of any kind.

    Args:
        address: The server's HOST:PORT, or its address file.
        timeout: The longest wait for an answer, in seconds.
        token_file: Holds the server's token. Default: HEADRACE_TOKEN, or the user's own file.
    """
    address = check.locator("address", address)
    timeout = check.seconds("timeout", timeout)
    credentials = check.credentials(token_file)
    answer: dict[str, Any] = json.loads(_core.status_json(address, credentials, timeout))
    return answer

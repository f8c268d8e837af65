"""What the exceptions of storage libraries mean. They are optional, so none is imported."""

import contextlib
import email.utils
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any

from headrace._base.errors import (
    DataError,
    Error,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    Unavailable,
)
from headrace._base.paths import redact

# AWS sends these codes with status 400, though they mean another.
_AWS_STATUSES = {
    401: "^(Expired|Invalid)Token|^TokenRefresh",
    408: "^RequestTimeout|^PriorRequestNotComplete",
    429: "Throttl|LimitExceeded",
}
_REFRESH_OPERATION = re.compile("AssumeRole|GetRoleCredentials|CreateToken")
_REFRESH_ERROR = re.compile("RetrievalError|RefreshError")
_SECRET_OPTION = re.compile("key|secret|token|pass|auth|cred|cookie|header|connection_string", re.I)
_SECRET_LENGTH_MIN = 6  # Shorter values, such as "anon", are ordinary words.


class StatusError(Exception):
    """An HTTP status that is no success. With `may_pass`, it is tried again whatever it is."""

    def __init__(self, status: int, headers: Mapping[str, str], may_pass: bool = False) -> None:
        phrase = next((known.phrase for known in HTTPStatus if known == status), "")
        detail = headers.get("X-Error-Message", "")[:300]  # The Hub's.
        super().__init__(f"HTTP {status} {phrase}".rstrip() + (f" ({detail})" if detail else ""))
        self.status = status
        self.headers = headers
        self.may_pass = may_pass


def classify(error: Exception) -> tuple[type[Error], bool]:
    """The error to raise in the end, and whether another attempt may help."""
    status = _status(error)
    if status in (408, 429) or status >= 500 or (status != 403 and is_failed_refresh(error)):
        return Unavailable, True
    if status in (404, 410) or isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFound, False
    is_about_credentials = re.search("Credential|Token|Refresh|Auth", type(error).__name__)
    if status in (401, 403) or isinstance(error, PermissionError) or is_about_credentials:
        return PermissionDenied, isinstance(error, StatusError) and error.may_pass
    if isinstance(error, OSError) and str(error).startswith("Forbidden"):  # As gcsfs says it.
        return PermissionDenied, False
    if isinstance(error, ssl.SSLCertVerificationError) or "CERTIFICATE_VERIFY" in str(error):
        return Unavailable, False
    if status >= 400 or isinstance(error, IsADirectoryError):
        return DataError, False
    is_misuse = isinstance(error, ValueError | TypeError | NotImplementedError)
    if is_misuse or "Validation" in type(error).__name__:
        return InvalidArgument, False
    return Unavailable, True


def is_failed_refresh(error: Exception) -> bool:
    """Whether there are credentials, but the service that renews them has failed."""
    if "NonRetryable" in type(error).__name__:
        return False
    return any(
        _REFRESH_ERROR.search(type(cause).__name__)
        or _REFRESH_OPERATION.match(str(getattr(cause, "operation_name", "")))
        for cause in (error, error.__cause__)
    )


def asked_seconds(error: Exception) -> float:
    """How long the server wants to be left alone, or zero."""
    headers = {name.lower(): str(value).strip() for name, value in _headers(error).items()}
    asked = headers.get("retry-after", "")
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", asked):
        return float(asked)
    if until := _time_of(asked):
        # By the server's own clock, since ours may differ.
        return max(until - (_time_of(headers.get("date", "")) or time.time()), 0)
    # The Hub says when a quota that is used up starts again.
    match = re.search(r"\br=0\s*;\s*t=([0-9]+)", headers.get("ratelimit", ""))
    return float(match[1]) if match else 0


def describe(error: Exception, options: Mapping[str, Any]) -> str:
    """Without secrets, be they in a URL or in the `storage_options`, which libraries may quote."""
    text = str(error)
    for secret in sorted(_secrets(options, False), key=len, reverse=True):
        text = text.replace(secret, "...")
    text = redact(text).strip().removesuffix(".") or type(error).__name__
    return f"the credentials cannot be refreshed: {text}" if is_failed_refresh(error) else text


def _secrets(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secrets(item, is_secret or bool(_SECRET_OPTION.search(str(name))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets(item, is_secret)
    elif is_secret and isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        # Also by parts, as after "Bearer", in a key of several lines or in a connection string.
        for part in (text, *re.split(r"[\s;&]+", text)):
            yield from (p for p in (part, part.partition("=")[2]) if len(p) >= _SECRET_LENGTH_MIN)


def _time_of(date: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        if parsed := email.utils.parsedate_tz(date):
            return email.utils.mktime_tz(parsed)
    return None


def _aws_response(error: Exception) -> Mapping[str, Any]:
    responses = (getattr(cause, "response", None) for cause in (error.__cause__, error))
    return next((response for response in responses if isinstance(response, Mapping)), {})


def _status(error: Exception) -> int:
    """The HTTP status behind an error, or 0."""
    if response := _aws_response(error):
        code = str(response.get("Error", {}).get("Code"))
        for status, codes in _AWS_STATUSES.items():
            if re.search(codes, code):
                return status
        return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
    holders = error, getattr(error, "response", None)
    given = (getattr(h, name, None) for h in holders for name in ("status", "status_code", "code"))
    return next((status for status in given if isinstance(status, int)), 0)


def _headers(error: Exception) -> Mapping[str, Any]:
    candidates = (
        _aws_response(error).get("ResponseMetadata", {}).get("HTTPHeaders"),
        getattr(error, "headers", None),
        getattr(getattr(error, "response", None), "headers", None),
    )
    return next((headers for headers in candidates if isinstance(headers, Mapping)), {})

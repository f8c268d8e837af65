"""Tells the errors of the moment from those of a sample."""

import errno

# A decoder's OSError has one of these, or no number at all.
_OF_THE_SAMPLE = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL)
_TRY_AGAIN = (408, 429, 500, 502, 503, 504)  # HTTP's.
_CAUSES_MAX = 16


def is_transient(error: BaseException | None) -> bool:
    """Libraries wrap the system's errors in their own, so the causes count too."""
    for _ in range(_CAUSES_MAX):
        if error is None:
            break
        if isinstance(error, ConnectionError | TimeoutError | MemoryError):
            return True
        if isinstance(error, OSError) and error.errno not in (None, *_OF_THE_SAMPLE):
            return True
        status = getattr(getattr(error, "response", None), "status_code", None)
        if type(error).__name__ == "HTTPError":  # That of urllib is its own response.
            status = status or getattr(error, "code", None)
        if status in _TRY_AGAIN or type(error).__name__ == "OutOfMemoryError":
            return True
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return False

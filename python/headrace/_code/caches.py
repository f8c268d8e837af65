"""Functions that functools has given a state: a cache of results, or a registry of overloads."""

import functools
import gc
from collections.abc import Callable
from typing import Any

CachedFunction = type(functools.cache(len))
_DISPATCH = functools.singledispatch(len).__code__  # type: ignore[attr-defined]

Results = list[tuple[tuple[Any, ...], dict[str, Any], Any]]  # Arguments, keywords and the result.


def results_of(cached: Any) -> Results:
    """The cached calls. A script may have changed a result, as in `get_settings().size = 64`."""
    # Only the collector shows the cache's keys. It lists a bounded cache's own contents first.
    parts = [each for each in gc.get_referents(cached) if each is not vars(cached)]
    table = [each for each in parts if type(each) is dict][-1]
    mark = [each for each in parts if type(each) is object][-1]
    is_typed = cached.cache_parameters()["typed"]
    calls = [_call_of(key, mark, is_typed) for key in [*table]]
    return [(arguments, keywords, cached(*arguments, **keywords)) for arguments, keywords in calls]


def _call_of(key: Any, mark: object, is_typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A key has the arguments, `mark` before any names and values, and if typed, all the types."""
    items = key if type(key) is tuple else (key,)
    count = next((n for n, item in enumerate(items) if item is mark), None)
    if count is None:
        return items[: len(items) // 2] if is_typed else items, {}
    pairs = items[count + 1 :]
    if is_typed:
        pairs = pairs[: (len(pairs) - count) // 3 * 2]
    return items[:count], dict(zip(pairs[::2], pairs[1::2], strict=True))


def with_results(function: Callable[..., Any], parameters: dict[str, Any], results: Results) -> Any:
    """Wraps `function` in a cache that already holds `results`."""
    pending: list[Any] = []

    @functools.wraps(function)
    def compute(*arguments: Any, **keywords: Any) -> Any:
        return pending.pop() if pending else function(*arguments, **keywords)

    cached = functools.lru_cache(**parameters)(compute if results else function)
    for arguments, keywords, result in results:
        pending[:] = [result]
        cached(*arguments, **keywords)
    pending.clear()
    return cached


def is_dispatcher(function: Any) -> bool:
    """Whether singledispatch has made it."""
    return getattr(function, "__code__", None) is _DISPATCH


def with_overloads(dispatcher: Any, registry: dict[type, Any]) -> Any:
    dispatcher = dispatcher or functools.singledispatch(registry[object])
    for kind, overload in registry.items():
        dispatcher.register(kind, overload)
    return dispatcher

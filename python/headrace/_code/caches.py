"""Functions that functools has given a state: a cache of results, or a registry of overloads."""

import functools
import gc
from collections.abc import Callable
from typing import Any

CachedFunction = type(functools.cache(len))
_DISPATCH = functools.singledispatch(len).__code__  # type: ignore[attr-defined]

Results = list[tuple[tuple[Any, ...], dict[str, Any], Any]]  # Arguments, keywords and the result.


def results_of(cached: Any) -> Results:
    """A script may have changed a result, as in `get_settings().size = 64`."""
    size = cached.cache_info().currsize
    if not size or cached.cache_parameters()["typed"]:
        return []
    # Only the collector shows the cache's keys.
    tables = (each for each in gc.get_referents(cached) if type(each) is dict and len(each) == size)
    results = []
    for key in [*next((table for table in tables if "__wrapped__" not in table), ())]:
        items = key if type(key) is tuple else (key,)
        mark = next((n for n, item in enumerate(items) if type(item) is object), len(items))
        names, values = items[mark + 1 :: 2], items[mark + 2 :: 2]
        if len(names) == len(values) and all(type(name) is str for name in names):
            keywords = dict(zip(names, values, strict=True))
            results.append((items[:mark], keywords, cached(*items[:mark], **keywords)))
    return results


def with_results(function: Callable[..., Any], parameters: dict[str, Any], results: Results) -> Any:
    """`function`, with a cache that has them."""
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

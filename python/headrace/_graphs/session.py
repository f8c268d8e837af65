"""Runs a graph through a master, or in this process."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace import _core
from headrace._base import arguments as check
from headrace._base.cluster import ClusterSpec, DeviceName
from headrace._base.errors import Error, InvalidArgument, InvalidType
from headrace._base.lifetime import Closing, at_end
from headrace._graphs.graph import Graph, Node, Operation, Output, Variable
from headrace._graphs.values import to_array


class Session(Closing):
    """Runs steps of a graph, also with the nodes that are added later. Thread-safe.

    It is made once the master and its tasks are up. It closes when it is collected, or when the
    interpreter exits.

    Args:
        target: The master, as HOST:PORT or grpc://HOST:PORT. None or "" runs in this process.
        cluster: Names the tasks for this session alone. One of them must be at `target`.
        device_filters: Partial names. Tasks that match none are left out, except the master's.
        isolate: Whether its variables are its own. Default: only if it has a `cluster`.
        soft_placement: Whether a node that asks for a GPU may run on its task's CPU.
        timeout: In seconds, for opening and for each later call. Default: no limit.
        token_file: Holds the servers' token. Default: HEADRACE_TOKEN, or the user's own file.
    """

    def __init__(
        self,
        target: str | None,
        graph: Graph,
        cluster: ClusterSpec | Mapping[str, Any] | str | None = None,
        *,
        device_filters: Sequence[str | DeviceName] = (),
        isolate: bool | None = None,
        soft_placement: bool = False,
        timeout: float | None = None,
        token_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise check.wrong_type("graph", "a Graph", graph)
        if not isinstance(device_filters, list | tuple):
            raise check.wrong_type("device_filters", "a list of names", device_filters)
        if cluster is not None and not isinstance(cluster, ClusterSpec):
            cluster = ClusterSpec(cluster)
        address, credentials = "", _core.Credentials("")
        if target is not None and target != "":
            address, credentials = _address(target), check.credentials(token_file)
        elif cluster is not None:
            raise InvalidArgument("a session with a cluster needs a target, one of its addresses")
        self._graph = graph
        self._pid = os.getpid()
        self._timeout = _limit(timeout, None)
        self._native = native = _core.Session(
            address=address,
            credentials=credentials,
            graph=graph._root,
            cluster=None if cluster is None else cluster._spec,
            device_filters=[str(DeviceName(str(each))) for each in device_filters],
            isolate=None if isolate is None else check.flag("isolate", isolate),
            soft_placement=check.flag("soft_placement", soft_placement),
            timeout=self._timeout,
        )
        at_end(self, lambda _: native.close())

    def run(
        self, fetches: Any, feeds: Mapping[Any, Any] | None = None, *, timeout: float | None = None
    ) -> Any:
        """Runs one step, with only the nodes that `fetches` need.

        Args:
            fetches: An output, variable, operation or node's name; or lists, tuples and dicts of
                them, nested at will.
            feeds: For outputs or their names, the values to use in place of computing them.

        Returns:
            The same nesting, with NumPy arrays and scalars, bytes for a string, and None for an
            operation.
        """
        outputs: dict[str, None] = {}
        operations: dict[str, None] = {}

        def want(fetch: object) -> str:
            node = self._node("a fetch", fetch)
            if isinstance(node, Output) and node.dtype in ("resource", "variant"):
                raise InvalidType(f"{node.name!r} is a {node.dtype}, which cannot be fetched")
            (outputs if isinstance(node, Output) else operations)[node.name] = None
            return node.name

        names = _map(want, fetches)
        arrays, limit = self._arrays(feeds), _limit(timeout, self._timeout)
        try:
            results = self._native.run(arrays, [*outputs], [*operations], limit)
        except Error as error:
            for node in dict.fromkeys(re.findall(r"node '([^']+)'", str(error))):
                if origin := self._graph._origins.get(node):
                    error.add_note(f"node {node!r} was added at {origin}")
            raise
        found = {n: a if a.ndim else a[()] for n, a in zip(outputs, results, strict=True)}
        return _map(found.get, names)

    def devices(self) -> list[str]:
        """The full names of the devices that this session may use."""
        return sorted(self._native.devices(self._timeout))

    def close(self) -> None:
        """Steps that are running, and later calls, raise Cancelled. Shared variables stay."""
        if os.getpid() == self._pid:
            self._native.close()

    @staticmethod
    def reset(
        target: str,
        *,
        timeout: float | None = None,
        token_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """Ends all of that master's sessions, and drops the shared variables of its cluster."""
        _core.Session.reset(_address(target), check.credentials(token_file), _limit(timeout, None))

    def _node(self, what: str, given: object) -> Node:
        if isinstance(given, str):
            return self._graph._find(given)
        if not isinstance(given, Output | Operation | Variable):
            raise check.wrong_type(what, "a part of the graph, or its name", given)
        self._graph._check_own(given)
        return given._value if isinstance(given, Variable) else given

    def _arrays(self, feeds: Mapping[Any, Any] | None) -> dict[str, Any]:
        if not isinstance(feeds, Mapping | None):
            raise check.wrong_type("feeds", "a dict", feeds)
        arrays = {}
        for key, value in (feeds or {}).items():
            node = self._node("a key of feeds", key)
            if isinstance(key, Variable) or not isinstance(node, Output):
                raise InvalidType(f"{key!r} cannot be fed: only an output can")
            if node.name in arrays:
                raise InvalidArgument(f"{node.name!r} is fed twice")
            arrays[node.name] = to_array(f"the feed for {node.name!r}", value, node.dtype)
        return arrays


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _map(function, item) for key, item in tree.items()}
    if not isinstance(tree, list | tuple):
        return function(tree)
    items = [_map(function, item) for item in tree]
    return items if isinstance(tree, list) else getattr(tree, "_make", tuple)(items)


def _address(target: object) -> str:
    bare = target.removeprefix("grpc://") if isinstance(target, str) else target
    return check.address("target", bare)


def _limit(timeout: float | None, usual: float | None) -> float | None:
    return usual if timeout is None else check.seconds("timeout", timeout)

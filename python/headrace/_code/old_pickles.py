"""Loads pickles that earlier releases wrote.

A dispatcher's journal keeps the pickled Python of each registered dataset, and a pickle names our
classes and functions by module. Whoever moves or renames one of those adds it to a table here.
"""

import pickle
import pkgutil
import types
from typing import Any

# All paths are below `headrace.`.
_MOVED_MODULES = {
    "_agent": "_coordination.agent",
    "_arguments": "_base.arguments",
    "_binary_formats": "_formats.binary",
    "_cluster": "_base.cluster",
    "_code.shipment": "_code.bundle",
    "_dataset": "_datasets.dataset",
    "_errors": "_base.errors",
    "_features": "_datasets.features",
    "_files": "_formats.files",
    "_graph": "_graphs.graph",
    "_graph_session": "_graphs.session",
    "_image_folder": "_formats.image_folder",
    "_mix": "_datasets.mix",
    "_nodes": "_graphs.graph",
    "_parquet": "_formats.parquet",
    "_parquet.file": "_formats.parquet.file",
    "_parquet.plan": "_formats.parquet.plan",
    "_parquet.reader": "_formats.parquet.reader",
    "_parquet.values": "_formats.values",
    "_paths": "_base.paths",
    "_pickling": "_base.pickling",
    "_register": "_tf_data.register",
    "_sources": "_datasets.sources",
    "_status": "_service.status",
    "_text_formats": "_formats.text",
    "_versions": "_datasets.versions",
}
# These come before the modules' moves.
_MOVED_NAMES = {
    "_dataset:UserCode": "_code.user_code:UserCode",
}
# Of the classes in these, format version 1 needs only the attributes.
_RECORDS_V1 = ("headrace._shipment", "headrace._settings")


def _current_name(module: str, name: str) -> tuple[str, str]:
    """Where a class or function is now. What has not moved is returned as it is."""
    package, _, path = module.partition(".")
    if package != "headrace" or not path:
        return module, name
    if moved := _MOVED_NAMES.get(f"{path}:{name}"):
        path, name = moved.split(":")
    else:
        path = _MOVED_MODULES.get(path, path)
    return f"headrace.{path}", name


def resolve(name: str) -> Any:
    """Imports "module:name", which a pickle holds as text."""
    module, _, attribute = name.partition(":")
    return pkgutil.resolve_name(":".join(_current_name(module, attribute)))


class Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: Any) -> Any:
        """See SortingPickler."""
        return pid

    def find_class(self, module: str, name: str) -> Any:
        if module in _RECORDS_V1:
            return types.SimpleNamespace
        return super().find_class(*_current_name(module, name))

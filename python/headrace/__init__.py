"""Headrace feeds training loops from a pool of CPU workers, and coordinates their processes."""

from headrace._agent import Agent, TaskState, join
from headrace._cluster import ClusterSpec, DeviceName, Task
from headrace._core import version as __version__
from headrace._dataset import Dataset
from headrace._errors import (
    BarrierTimeout,
    Cancelled,
    DataError,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    InvalidType,
    ModuleError,
    NotFound,
    TaskFailed,
    Unauthenticated,
    Unavailable,
)
from headrace._image_folder import ImageFolder, image_folder
from headrace._loader import Loader
from headrace._sources import from_arrays, from_indexable, from_splits, range

__all__ = [
    "Agent",
    "BarrierTimeout",
    "Cancelled",
    "ClusterSpec",
    "DataError",
    "Dataset",
    "DeadlineExceeded",
    "DeviceName",
    "Error",
    "ImageFolder",
    "InvalidArgument",
    "InvalidType",
    "Loader",
    "ModuleError",
    "NotFound",
    "Task",
    "TaskFailed",
    "TaskState",
    "Unauthenticated",
    "Unavailable",
    "__version__",
    "from_arrays",
    "from_indexable",
    "from_splits",
    "image_folder",
    "join",
    "range",
]

# Tracebacks and pickles should show the public names.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

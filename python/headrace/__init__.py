"""Headrace feeds training loops from threads, processes or a pool of CPU workers."""

from headrace._core import version as __version__
from headrace._dataset import Dataset
from headrace._errors import (
    Cancelled,
    DataError,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    InvalidType,
    ModuleError,
    NotFound,
    Unauthenticated,
    Unavailable,
)
from headrace._image_folder import ImageFolder, image_folder
from headrace._loader import Loader
from headrace._sources import from_arrays, from_indexable, from_splits, range

__all__ = [
    "Cancelled",
    "DataError",
    "Dataset",
    "DeadlineExceeded",
    "Error",
    "ImageFolder",
    "InvalidArgument",
    "InvalidType",
    "Loader",
    "ModuleError",
    "NotFound",
    "Unauthenticated",
    "Unavailable",
    "__version__",
    "from_arrays",
    "from_indexable",
    "from_splits",
    "image_folder",
    "range",
]

# Tracebacks and pickles should show the public names.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

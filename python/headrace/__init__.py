"""Headrace feeds training loops from CPU workers, coordinates their processes and runs graphs."""

from headrace import _saving  # noqa: F401
from headrace._base.cluster import ClusterSpec, DeviceName
from headrace._base.errors import (
    Aborted,
    BarrierTimeout,
    Cancelled,
    DataError,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    InvalidType,
    ModuleError,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    TaskFailed,
    Unauthenticated,
    Unavailable,
    Unimplemented,
)
from headrace._base.task import Task
from headrace._coordination.agent import Agent, TaskState, join
from headrace._core import version as __version__
from headrace._datasets.dataset import Dataset
from headrace._datasets.mix import concatenate, mix
from headrace._datasets.sources import from_arrays, from_indexable, from_splits, range
from headrace._formats.arrow import arrow
from headrace._formats.binary import tfrecord, webdataset
from headrace._formats.image_folder import ImageFolder, image_folder
from headrace._formats.mds import mds
from headrace._formats.npy import npy
from headrace._formats.parquet import parquet
from headrace._formats.text import csv, json, jsonl, text_lines
from headrace._formats.tokens import tokens
from headrace._formats.whole_files import files
from headrace._graphs.graph import Graph, Operation, Output, Variable
from headrace._graphs.session import Session
from headrace._loader.loader import Loader
from headrace._service.status import status
from headrace._tf_data.register import register

__all__ = [
    "Aborted",
    "Agent",
    "BarrierTimeout",
    "Cancelled",
    "ClusterSpec",
    "DataError",
    "Dataset",
    "DeadlineExceeded",
    "DeviceName",
    "Error",
    "FailedPrecondition",
    "Graph",
    "ImageFolder",
    "InvalidArgument",
    "InvalidType",
    "Loader",
    "ModuleError",
    "NotFound",
    "Operation",
    "Output",
    "PermissionDenied",
    "ResourceExhausted",
    "Session",
    "Task",
    "TaskFailed",
    "TaskState",
    "Unauthenticated",
    "Unavailable",
    "Unimplemented",
    "Variable",
    "__version__",
    "arrow",
    "concatenate",
    "csv",
    "files",
    "from_arrays",
    "from_indexable",
    "from_splits",
    "image_folder",
    "join",
    "json",
    "jsonl",
    "mds",
    "mix",
    "npy",
    "parquet",
    "range",
    "register",
    "status",
    "text_lines",
    "tfrecord",
    "tokens",
    "webdataset",
]

# Tracebacks and pickles should show the public names.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__

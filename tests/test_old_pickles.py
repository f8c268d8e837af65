"""The names that earlier releases pickled into journals are still found.

frameworks/test_tf_data_service_register.py runs whole journals of those releases.
"""

import io
import pickle

import pytest

import headrace as hr
from headrace._code.old_pickles import Unpickler, resolve
from headrace._storage import File

# Only add to this.
STORED = {
    "_code.caches": "with_overloads with_results",
    "_code.environment": "Environment",
    "_code.module_state": "Copy Named Parts",
    "_code.modules": "Module",
    "_code.pickler": "_c_value _mapped _set_class_state _synchronized _view",
    "_code.shipment": "Header",
    "_dataset": "UserCode",
    "_parquet.plan": "RowGroup",
    "_parquet.reader": "Reader",
    "_pickling": "_view",
    "_storage": "Fetcher Opener",
}
# A user's module may hold one of these as a global.
PUBLIC = {
    "_agent": "join",
    "_binary_formats": "tfrecord webdataset",
    "_image_folder": "image_folder",
    "_mix": "mix",
    "_parquet": "parquet",
    "_register": "register",
    "_sources": "from_arrays from_indexable from_splits range",
    "_status": "status",
    "_text_formats": "csv jsonl text_lines",
}


def pairs(table):
    return [(module, name) for module, names in table.items() for name in names.split()]


def load_global(module, name):
    return Unpickler(io.BytesIO(f"cheadrace.{module}\n{name}\n.".encode())).load()


@pytest.mark.parametrize(("module", "name"), pairs(STORED))
def test_a_stored_class_or_function_is_found(module, name):
    assert callable(load_global(module, name))


@pytest.mark.parametrize(("module", "name"), pairs(PUBLIC))
def test_a_public_function_is_found_under_its_old_module(module, name):
    assert load_global(module, name) is getattr(hr, name)
    assert resolve(f"headrace.{module}:{name}") is getattr(hr, name)


@pytest.mark.parametrize("name", ["Opener", "Fetcher"])
def test_a_client_with_the_attributes_of_the_first_release_reads_urls(tmp_path, name):
    (tmp_path / "a").write_bytes(b"content")
    stored = f"ccopyreg\n__newobj__\n(cheadrace._storage\n{name}\ntR(dV_options\n(dsb."
    client = Unpickler(io.BytesIO(stored.encode())).load()
    assert client.open(File(f"local://{tmp_path}/a", 7)).read(3, 9) == b"tent"


def test_current_names_are_left_alone():
    values = [hr.range, hr.Task("worker", 1), hr.parquet, io.BytesIO]
    assert Unpickler(io.BytesIO(pickle.dumps(values))).load() == values

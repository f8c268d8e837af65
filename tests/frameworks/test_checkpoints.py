"""Checkpoints that TensorFlow writes and we read, and the reverse."""

import os
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from kernel_support import ANY, F32, F64, I32, Builder, each
from stock_client import connect, v1

from support import NATIVE_COMMAND

DATA = ".data-00000-of-00001"


@pytest.fixture(scope="module")
def server(shared_tasks):
    return shared_tasks.alone("--tensor-limit", "8MiB")


@pytest.fixture
def folder(shared_tasks, tmp_path):
    """It is under the data root, and does not exist yet."""
    return shared_tasks.root / tmp_path.name


@pytest.fixture
def run(graph, server):
    """Runs a node on our server, or in TensorFlow."""
    with connect(server) as ours, v1.Session() as stock:
        yield lambda who, node: {"ours": ours, "stock": stock}[who].run(node)


def save(prefix, names, values, slices=None):
    return tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=names,
        shape_and_slices=slices or [""] * len(names),
        tensors=[tf.constant(value) for value in values],
        name="culprit",
    )


def restore(prefix, name, dtype, part=""):
    # The client would refuse a bad slice that it could see.
    slices = v1.placeholder_with_default([part], [1])
    return tf.raw_ops.RestoreV2(
        prefix=str(prefix),
        tensor_names=[name],
        shape_and_slices=slices,
        dtypes=[tf.string if dtype in (bytes, object) else dtype],
        name="culprit",
    )[0]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_we_write_the_same_bytes_as_tensorflow_and_read_them(run, folder):
    random = Builder("bytes").random
    dtypes = (*ANY, F64, I32, np.int16, np.uint32, tf.bfloat16.as_numpy_dtype)
    values = [random(shape, dtype) for shape, dtype in each([(), (0, 2), (3, 50)], dtypes)]
    names = [f"layer{i}/é" for i in range(len(values))]
    for who in ("ours", "stock"):
        folder.mkdir(exist_ok=True)
        run(who, save(folder / who / "model", names, values))
    assert files(folder / "ours") == files(folder / "stock")
    nodes = [
        restore(folder / "stock/model", name, value.dtype)
        for name, value in zip(names, values, strict=True)
    ]
    for got, value in zip(run("ours", nodes), values, strict=True):
        assert np.shape(got) == value.shape
        assert np.array_equal(np.asarray(got, value.dtype), value)


@pytest.mark.parametrize("dtype", [F32, bytes])
@pytest.mark.parametrize(
    ("writer", "merger", "reader"),
    [("ours", "ours", "stock"), ("stock", "stock", "ours"), ("stock", "ours", "stock")],
)
def test_slices_are_merged_and_cut_anew(writer, merger, reader, dtype, run, folder):
    whole = Builder("slices").random((9000, 4), dtype)
    pieces = {"0,70:-": whole[:70], "70,8930:0,1": whole[70:, :1], "70,8930:1,3": whole[70:, 1:]}
    parts = [str(folder / f"temp/part{i}") for i in range(len(pieces))]
    folder.mkdir()
    for i, (where, piece) in enumerate(pieces.items()):
        run(writer, save(parts[i], ["t", f"own{i}"], [piece, whole], [f"9000 4 {where}", ""]))
    prefix = str(folder / "model")
    run(merger, tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix))
    assert set(files(folder)) == {"model.index", *(f"model.data-0000{i}-of-00003" for i in "012")}
    cuts = [("t", "9000 4 0,70:-", whole[:70]), ("own2", "", whole)]
    if dtype is F32 or reader == "ours":  # TensorFlow cannot cut strings anew.
        cuts += [(name, "9000 4 60,20:0,2", whole[60:80, :2]) for name in ("t", "own2")]
        cuts.append(("t", "", whole))
    for name, part, wanted in cuts:
        np.testing.assert_array_equal(run(reader, restore(prefix, name, dtype, part)), wanted)


def model(shards, use_resource, is_spread):
    with v1.device(v1.train.replica_device_setter(2) if is_spread else None):
        table = v1.get_variable(
            "table",
            [11, 3],
            partitioner=v1.fixed_size_partitioner(shards),
            use_resource=use_resource,
        )
        words = v1.Variable(["a", ""], name="words", use_resource=use_resource)
    return [tf.convert_to_tensor(table), words]


@pytest.mark.parametrize("use_resource", [True, False])
@pytest.mark.parametrize("we_save", [True, False])
def test_a_saver_moves_partitioned_variables(we_save, use_resource, master_of, folder):
    def session(is_ours):
        if is_ours:
            return connect(master_of(ps="ours", worker="ours"), isolate_session_state=True)
        return v1.Session()

    folder.mkdir()
    with tf.Graph().as_default(), session(we_save) as saving:
        values = model(3, use_resource, we_save)
        saving.run(v1.global_variables_initializer())
        path = v1.train.Saver(sharded=True).save(saving, str(folder / "model"), 7)
        saved = saving.run(values)
    assert tf.train.latest_checkpoint(str(folder)) == path
    np.testing.assert_array_equal(tf.train.load_variable(path, "table"), saved[0])
    with tf.Graph().as_default(), session(not we_save) as restoring:
        values = model(2, use_resource, not we_save)
        v1.train.Saver(sharded=True).restore(restoring, path)
        np.testing.assert_equal(restoring.run(values), saved)


def test_we_read_an_object_checkpoint(server, folder):
    path = tf.train.Checkpoint(weights=tf.Variable([1.5, 2.5])).save(folder / "model")
    with tf.Graph().as_default(), connect(server) as session:
        node = restore(path, "weights/.ATTRIBUTES/VARIABLE_VALUE", F32)
        assert session.run(node).tolist() == [1.5, 2.5]


# Before a server renames, links or removes a file, this copies the folder: each copy is what a
# crash at that moment would leave.
SNAPSHOTS = r"""
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void copy(void) {
  static int count;
  char command[64];
  sprintf(command, "env -u LD_PRELOAD cp -r live crash%03d", count++);
  if (access("on", F_OK) == 0 && system(command) != 0) abort();
}
int rename(const char* a, const char* b) { copy(); return renameat(AT_FDCWD, a, AT_FDCWD, b); }
int unlink(const char* a) { copy(); return unlinkat(AT_FDCWD, a, 0); }
int link(const char* a, const char* b) {
  copy();
  return *getenv("LINKS") == '1' ? linkat(AT_FDCWD, a, AT_FDCWD, b, 0) : (errno = EPERM, -1);
}
"""


@pytest.mark.parametrize(
    ("old_shards", "new_shards", "has_links"), [(1, 1, 1), (2, 2, 1), (2, 2, 0), (2, 1, 1)]
)
def test_a_crash_at_any_moment_leaves_the_old_checkpoint_or_the_new(
    old_shards, new_shards, has_links, graph, cluster, tmp_path
):
    def write(prefix, value, shards, before_last=lambda: None):
        if shards == 1:
            last = save(prefix, ["a", "b"], [value, value])
        else:
            parts = [f"{prefix}_temp/{name}" for name in "ab"]
            session.run([save(part, [part[-1]], [value]) for part in parts])
            last = tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=parts, destination_prefix=str(prefix)
            )
        before_last()
        session.run(last)

    def read(prefix):
        stock = tf.train.load_checkpoint(str(prefix))
        ours = session.run([restore(prefix, name, F32) for name in "ab"])
        return {*ours, *map(stock.get_tensor, "ab")}

    library = tmp_path / "snapshots.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=SNAPSHOTS.encode(), check=True
    )
    variables = os.environ | {"LD_PRELOAD": str(library), "LINKS": str(has_links)}
    flags = ("--listen", "127.0.0.1:0", "--trust", "127.0.0.1", "--data-root", tmp_path)
    server = cluster.run("server", *flags, program=NATIVE_COMMAND, env=variables, cwd=tmp_path)
    with connect(server) as session:
        write(tmp_path / "live/model", 1.0, old_shards)
        write(tmp_path / "live/model", 2.0, new_shards, (tmp_path / "on").touch)
        (tmp_path / "on").unlink()
        assert len(files(tmp_path / "live")) == 1 + new_shards
        crashes = sorted(tmp_path.glob("crash*"))
        found = [read(crash / "model") for crash in crashes]
        old = found.count({1.0})
        assert 0 < old < len(found)
        assert found == [{1.0}] * old + [{2.0}] * (len(found) - old)
        for crash in crashes:
            write(crash / "model", 3.0, new_shards)
            assert read(crash / "model") == {3.0}


def refused(run, node, error, words):
    with pytest.raises(error, match=words) as caught:
        run("ours", node)
    assert "culprit" in caught.value.message


def flip(data):
    return data[:9] + bytes([data[9] ^ 4]) + data[10:]


@pytest.mark.parametrize("suffix", [".index", DATA])
@pytest.mark.parametrize("damage", [flip, lambda data: data[:-1], lambda data: b""])
def test_a_damaged_file_is_refused(suffix, damage, run, folder):
    run("ours", save(folder / "model", ["w"], [np.arange(8, dtype=F32)]))
    path = folder / f"model{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    refused(run, restore(folder / "model", "w", F32), tf.errors.DataLossError, path.name)


def test_a_request_that_does_not_fit_is_refused(run, folder):
    prefix, row = folder / "model", np.ones((1, 2), F32)
    names = ["w", "gap", "twice", "twice"]
    run("ours", save(prefix, names, [row] * 4, ["", "2 2 0,1:-", "2 2 0,1:-", "2 2 0,1:0,2"]))
    run("stock", save(folder / "large", ["w"], [np.zeros(9 << 20, np.uint8)]))
    invalid, missing = tf.errors.InvalidArgumentError, tf.errors.NotFoundError
    for node, error, words in [
        (restore(folder / "other", "w", F32), missing, "other.index"),
        (restore(prefix, "v", F32), missing, "'v' is not in"),
        (restore(prefix, "w", I32), invalid, "saved as float32"),
        (restore(prefix, "w", F32, "2 2 0,1:-"), invalid, "saved with the shape"),
        (restore(prefix, "w", F32, "1 2 -:1,2"), invalid, "not within"),
        (restore(prefix, "w", F32, "1 2 x"), invalid, "not a shape and a slice"),
        (restore(prefix, "gap", F32), invalid, "do not cover"),
        (restore(prefix, "twice", F32), invalid, "do not cover"),
        (restore(folder / "large", "w", np.uint8), tf.errors.ResourceExhaustedError, "limit"),
        (save(prefix, ["w", "w"], [row, row]), invalid, "saved twice"),
        (save(prefix, ["w"], [row], ["4 2 0,2:-"]), invalid, "shape of its slice"),
    ]:
        refused(run, node, error, words)
    assert set(files(folder)) == {a + b for a, b in each(("model", "large"), (".index", DATA))}
    np.testing.assert_array_equal(run("ours", restore(prefix, "w", F32)), row)


def test_paths_outside_the_data_root_are_refused(run, folder, tmp_path):
    run("ours", save(folder / "model", ["w"], [1.0]))
    outside = shutil.copytree(folder, tmp_path / "outside")
    before = files(outside)
    (folder / "link").symlink_to(outside)
    for prefix in (outside / "model", folder / "link/model", folder / "../../model"):
        merges = [
            tf.raw_ops.MergeV2Checkpoints(
                checkpoint_prefixes=[str(a)], destination_prefix=str(b), name="culprit"
            )
            for a, b in [(prefix, folder / "model"), (folder / "model", prefix)]
        ]
        for node in (save(prefix, ["w"], [2.0]), restore(prefix, "w", F32), *merges):
            refused(run, node, tf.errors.PermissionDeniedError, "--data-root")
    assert files(outside) == before

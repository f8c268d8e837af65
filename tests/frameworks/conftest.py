import functools
import os
import subprocess
import sys
import textwrap

import pytest

# Before any test module imports TensorFlow.
os.environ["NO_GCE_CHECK"] = "true"

# Who runs each job. The master is the chief if there is one, else the worker.
MIXES = {
    "all_ours": {"ps": "ours", "worker": "ours"},
    "all_ours_with_chief": {"ps": "ours", "worker": "ours", "chief": "ours"},
    "our_ps": {"ps": "ours", "worker": "stock"},
    "stock_ps": {"ps": "stock", "worker": "ours"},
    "our_chief": {"ps": "stock", "worker": "stock", "chief": "ours"},
    "stock_chief": {"ps": "ours", "worker": "ours", "chief": "stock"},
}


@pytest.fixture
def ranks(tmp_path, monkeypatch):
    """Starts a script once for each rank, which is its first argument."""
    for name, value in {"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}.items():
        monkeypatch.setenv(name, value)
    started = []

    def start(source, *arguments, which=(0, 1)):
        path = tmp_path / f"script{len(started)}.py"
        path.write_text(textwrap.dedent(source))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        for rank in which:
            command = [sys.executable, "-u", path, *map(str, (rank, *arguments))]
            started.append(subprocess.Popen(command, text=True, **pipes))
        return started[-len(which) :]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def graph():
    """A new default graph for TensorFlow."""
    import tensorflow as tf

    with tf.Graph().as_default() as made:
        yield made


@pytest.fixture
def tasks(tmp_path):
    """Starts graph servers, which are ended after the test."""
    from stock_client import Tasks

    with Tasks(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def shared_tasks(_isolated_environment, tmp_path_factory):
    from stock_client import Tasks

    with Tasks(tmp_path_factory.mktemp("tasks")) as made:
        yield made


@pytest.fixture(scope="session")
def master_of(shared_tasks):
    """Gives a mix's master. Its cluster is shared by the tests that leave it intact."""
    return functools.cache(shared_tasks.mix)


@pytest.fixture(params=MIXES)
def master(request, master_of):
    """The master of each mix in turn."""
    return master_of(**MIXES[request.param])


@pytest.fixture(params=["forked", "pool"])
def anywhere(request, service):
    """A DataLoader's `service=`, for each place where its workers can be."""
    return service if request.param == "pool" else None

import os

import pytest

from certificates import Authority
from storage_servers import WebServer
from support import Cluster, write_images

# With these, the clients of storage services talk only to the servers that a test names.
_NO_CLOUD = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "GCSFS_NO_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_GCE_CHECK": "true",
}


@pytest.fixture(autouse=True, scope="session")
def _isolated_environment(tmp_path_factory):
    """Keeps the developer's token, cache, transport, launcher and clouds out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(
                (
                    "AWS_",
                    "FSSPEC_",
                    "HEADRACE_",
                    "SLURM_",
                    "ENVIRONMENT",
                    "OMPI_",
                    "PMI_",
                    "JOB_COMPLETION",
                    "WORLD_SIZE",
                    "TF_CONFIG",
                )
            ):
                patch.delenv(name)
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        patch.setenv("HEADRACE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))  # Workers keep code there.
        for name, value in _NO_CLOUD.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def cluster(tmp_path):
    """An empty cluster, whose processes are ended after the test."""
    with Cluster(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def service(_isolated_environment, tmp_path_factory):
    """The address of a dispatcher with two workers, shared by the tests that leave it intact."""
    with Cluster(tmp_path_factory.mktemp("service")) as made:
        made.start(workers=2)
        yield made.address


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Three classes of ten JPEG files."""
    return write_images(tmp_path_factory.mktemp("images"), classes=3, each=10)


@pytest.fixture
def long_attempts(monkeypatch):
    """Keeps a test with a short retry limit from taking a busy machine for a silent server."""
    monkeypatch.setattr("headrace._storage.remote_retries._STALL_SECONDS_MIN", 30.0)


@pytest.fixture(params=["disk", "http", "fsspec"])
def place(request, tmp_path):
    """How the temporary folder is addressed."""
    if request.param == "http":
        with WebServer(tmp_path) as server:
            yield server.url
    else:
        yield str(tmp_path) if request.param == "disk" else f"local://{tmp_path}"

import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def ranks(tmp_path, monkeypatch):
    """Starts a script once for each rank, which is its first argument."""
    for name, value in {
        "JAX_PLATFORMS": "cpu",
        "NO_GCE_CHECK": "true",
        "GLOO_SOCKET_IFNAME": "lo",
    }.items():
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

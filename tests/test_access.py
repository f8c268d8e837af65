"""Servers are closed to strangers by default."""

import os
import socket
import stat
import subprocess

import pytest

import headrace as hr
from support import COMMAND, read


def test_the_first_server_makes_a_private_token(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    cluster.start(1)
    token = tmp_path / "config" / "headrace" / "token"
    assert stat.S_IMODE(token.stat().st_mode) == 0o600
    assert os.listdir(token.parent) == ["token"]
    assert read(hr.range(2), service=cluster.address) == [0, 1]
    assert token.read_text().strip() not in cluster.dispatcher.log + cluster.workers[0].log


def test_servers_listen_on_loopback_by_default(cluster):
    assert cluster.start(1).workers[0].address.startswith("127.0.0.1:")
    usage = subprocess.check_output([COMMAND, "dispatcher", "--help"], text=True)
    assert "127.0.0.1:5050" in usage


def test_a_token_may_come_from_a_file_or_the_environment(cluster, tmp_path, monkeypatch):
    file = tmp_path / "secret"
    file.write_bytes("sésame\r\n".encode())
    cluster.start(0, "--token-file", file).add_worker("--token-file", file, "--processes", "1")
    assert read(hr.range(1), service=cluster.address, token_file=file) == [0]
    monkeypatch.setenv("HEADRACE_TOKEN", "sésame")
    assert read(hr.range(1), service=cluster.address) == [0]


def test_a_loader_with_a_wrong_token_is_refused_without_retries(service, monkeypatch):
    monkeypatch.setenv("HEADRACE_TOKEN", "wrong")
    with (
        hr.Loader(hr.range(1), service=service, timeout=3600) as loader,
        pytest.raises(hr.Unauthenticated, match=f"{service} refused this loader: wrong token"),
    ):
        loader.connect()


@pytest.mark.parametrize("flags", [[], ["--processes", "2"]])
def test_a_worker_with_a_wrong_token_exits(service, monkeypatch, flags):
    monkeypatch.setenv("HEADRACE_TOKEN", "wrong")
    command = [COMMAND, "worker", "--dispatcher", service, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "refused this worker: wrong token" in result.stderr


def test_stray_bytes_harm_no_server(cluster):
    cluster.start(1)
    for server in (cluster.dispatcher, cluster.workers[0]):
        host, port = server.address.split(":")
        with socket.create_connection((host, int(port))) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n" + bytes(range(256)))
    assert read(hr.range(2), service=cluster.address) == [0, 1]

"""The servers' HTTP port."""

import concurrent.futures
import contextlib
import http.client
import os
import random
import re
import shlex
import socket
import ssl
import subprocess

import pytest

import headrace as hr
from certificates import Authority
from support import NATIVE_COMMAND, ROOT, Cluster, blocks, together, wait_until
from web import HOSTILE, HTTP, ask, http_address, metrics, status

PRIVATE_PATHS = ("/", "/page.js", "/metrics", "/status.json", "/nothing")


def start(cluster, *flags, **options):
    arguments = ("dispatcher", "--listen", cluster.address, *(flags or HTTP))
    return cluster.run(*arguments, program=NATIVE_COMMAND, **options)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A dispatcher with nothing to do."""
    with Cluster(tmp_path_factory.mktemp("http")) as cluster:
        yield start(cluster)


def connect(server):
    host, port = http_address(server).split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def exchange(server, request):
    with connect(server) as connection:
        connection.sendall(request)
        return connection.makefile("rb").read()


def test_each_kind_of_server_has_every_route(cluster, server):
    servers = {
        "dispatcher": server,
        "worker": cluster.run("worker", "--dispatcher", server.address, *HTTP),
        "coordinator": cluster.coordinate(*HTTP).coordinator,
        "server": cluster.serve(*HTTP),
    }
    for kind, each in servers.items():
        assert ask(each, "/healthz").text == "ok\n"
        wait_until(lambda each=each: ask(each, "/readyz?verbose").status == 200)
        assert (status(each)["kind"], status(each)["address"]) == (kind, each.address)
        assert metrics(each)[f'info{{kind="{kind}",version="{hr.__version__}"}}'] == 1
        assert ask(each, "/").headers["Content-Type"] == "text/html; charset=utf-8"


def test_the_page_has_all_its_parts_and_may_load_no_others(server):
    for file in (ROOT / "src/headrace/status/http/page").iterdir():
        answer = ask(server, f"/{file.name}")
        assert answer.text == file.read_text()
        policy = answer.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert "unsafe" not in policy
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert ask(server, "/%68ealthz").text == "ok\n"
    for path in ("/nothing", "/../CMakeLists.txt", "/%2e%2e/page.js", "//page.js", "/page.js%00"):
        assert ask(server, path).status == 404


def test_a_worker_is_ready_only_with_a_dispatcher(cluster):
    worker = cluster.add_worker(*HTTP, native=True, join=False)
    answer = ask(worker, "/readyz")
    assert answer.status == 503
    assert "dispatcher" in answer.text
    assert (metrics(worker)["ready"], ask(worker, "/healthz").status) == (0, 200)
    dispatcher = start(cluster)
    wait_until(lambda: ask(worker, "/readyz").status == 200)
    wait_until(lambda: metrics(dispatcher)["workers"] == 1)
    dispatcher.kill()
    wait_until(lambda: ask(worker, "/readyz").status == 503)


def test_a_job_is_counted_and_its_name_is_escaped(cluster):
    dispatcher = start(cluster)
    worker = cluster.add_worker(*HTTP, native=True)
    with cluster.loader(hr.range(1000).batch(10), name=HOSTILE) as loader:
        assert len(list(loader)) == 100
        wait_until(lambda: metrics(dispatcher)["batches_total"] == 100)
        found = metrics(dispatcher)
        (job,) = status(dispatcher)["pool"]["jobs"]
    assert job["name"] == HOSTILE
    escaped = HOSTILE.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    labels = f'job_id="{job["id"]}",job_name="{escaped}"'
    assert found[f'rank_batches_total{{{labels},rank="0"}}'] == 100
    assert (found["jobs"], found[f"job_ranks{{{labels}}}"]) == (1, 1)
    assert found["bytes_total"] == 100 * (10 * 8 + 128)
    assert "wanted_workers" in found
    wait_until(lambda: metrics(worker)["worker_batches_total"] >= 100)


def test_the_commands_on_the_monitoring_page_run(cluster):
    (text,) = blocks(ROOT / "docs" / "monitoring.md", "sh")
    text = re.sub(r":905\d", ":0", text.replace("127.0.0.1:5050", cluster.address))
    *servers, last = [shlex.split(line)[1:] for line in text.splitlines()]
    for server in [cluster.run(*arguments) for arguments in servers]:
        wait_until(lambda server=server: ask(server, "/readyz").status == 200)
    assert "\n1 worker " in subprocess.check_output([NATIVE_COMMAND, *last], text=True)


def test_labels_are_bounded(cluster):
    dispatcher = start(cluster)
    cluster.add_worker(native=True)
    options = {"name": "x" + "é" * 100, "world_size": 100}
    with contextlib.ExitStack() as stack:
        for rank in (63, 64):
            next(iter(stack.enter_context(cluster.loader(hr.range(1000), rank=rank, **options))))
        wait_until(lambda: metrics(dispatcher)["batches_total"] == 2)
        (series,) = [name for name in metrics(dispatcher) if name.startswith("rank_batches")]
    assert series.endswith(f'job_name="x{"é" * 63}",rank="63"}}')


def test_a_coordinator_counts_tasks_and_barriers(cluster):
    coordinator = cluster.coordinate("--tasks", "worker=2", *HTTP).coordinator
    assert metrics(coordinator)['tasks{state="absent"}'] == 2
    with cluster.agents(2) as agents, concurrent.futures.ThreadPoolExecutor() as threads:
        agents[0].set("a-private-key", "a-private-value")
        # A long name is cut short, here within a character.
        name = "x" + "é" * 600
        waiting = threads.submit(agents[0].barrier, name, timeout=100)
        try:
            wait_until(lambda: metrics(coordinator)["open_barriers"] == 1)
            found = metrics(coordinator)
            (barrier,) = status(coordinator)["run"]["barriers"]
            assert "a-private" not in ask(coordinator, "/status.json").text
        finally:
            agents[1].barrier(name)
        waiting.result()
        agents[1].report_error("the loss is NaN")
        wait_until(lambda: metrics(coordinator)["run_failed"] == 1)
    assert (found['tasks{state="alive"}'], found["keys"], found["run_failed"]) == (2, 1, 0)
    assert found["barrier_age_seconds"] > 0
    assert barrier["name"].startswith("x")
    assert barrier["missing"] == ["/job:worker/task:1"]


def test_the_docs_list_every_metric():
    source = (ROOT / "src/headrace/status/http/metrics.cc").read_text()
    section = (ROOT / "docs/monitoring.md").read_text().partition("## Metrics")[2]
    rows = "".join(line.split("|")[1] for line in section.splitlines() if line.startswith("| `"))
    assert {*re.findall(r"`(\w+)", rows)} == {*re.findall(r'\.Add\(\s*"(\w+)"', source)}


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE"])
def test_it_is_read_only(server, method):
    answer = ask(server, "/healthz", method, body=bytes(1 << 20))
    assert (answer.status, answer.headers["Allow"]) == (405, "GET, HEAD")


def test_callers_cannot_choose_what_an_answer_costs(server):
    page = ask(server, "/").text
    headers = {"Range": "bytes=" + ",".join(["0-"] * 2500), "Accept-Encoding": "br, gzip"}
    answer = ask(server, "/", headers=headers)
    assert (answer.status, answer.text) == (200, page)
    head = exchange(server, b"HEAD / HTTP/1.0\r\n\r\n")
    assert head.endswith(b"\r\n\r\n")
    assert f"Content-Length: {len(page.encode())}\r\n".encode() in head


BAD_REQUESTS = {
    "no version": (b"GET /\r\n\r\n", 400),
    "no such method": (b"FETCH / HTTP/1.1\r\n\r\n", 400),
    "bare line feeds": (b"GET / HTTP/1.1\n\n", 400),
    "TLS": (b"\x16\x03\x01\x02\x00\x01", 400),
    "no such version": (b"GET / HTTP/2\r\n\r\n", 400),
    "a long header": (b"GET / HTTP/1.1\r\nA: " + b"b" * 10_000 + b"\r\n\r\n", 400),
    "a cut escape": (b"GET /healthz%2 HTTP/1.1\r\n\r\n", 404),
    "another host": (b"GET / HTTP/1.1\r\nhOST:\texample.test \r\n\r\n", 403),
    "no path": (b"GET ? HTTP/1.1\r\n\r\n", 404),
    "a long path": (b"GET /" + b"a" * 10_000 + b" HTTP/1.1\r\n\r\n", 414),
    "an endless line": (b"GET /" + b"a" * 4_000_000, 431),
    "endless headers": (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 500_000, 431),
    "a body to come": (b"POST / HTTP/1.1\r\nContent-Length: 99999999999999999999\r\n\r\n", 405),
}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_is_refused(server, case):
    request, code = BAD_REQUESTS[case]
    assert exchange(server, request).startswith(f"HTTP/1.1 {code} ".encode())


def test_damaged_requests_get_answers(server):
    rng = random.Random(0)
    good = (
        b"GET /metrics?a=%20 HTTP/1.1\r\nHost: localhost:1\r\nRange: bytes=99999999999999999999-5"
    )
    for _ in range(200):
        request = bytearray(good)
        for _ in range(rng.randrange(4)):
            request[rng.randrange(len(good))] = rng.choice(b"\0\r\n %:-,?9\xff")
        assert exchange(server, request + b"\r\n\r\n").startswith(b"HTTP/1.1 ")


def test_idle_callers_keep_out_neither_probes_nor_a_stop(cluster):
    dispatcher = start(cluster)
    with contextlib.ExitStack() as stack:
        idle = []
        for _ in range(300):
            idle.append(stack.enter_context(connect(dispatcher)))
            idle[-1].sendall(b"GET /status.json HTTP/1.1\r\nHost: ")
        paths = ["/healthz", "/readyz", "/metrics", "/status.json"] * 4
        assert {*together(lambda path: ask(dispatcher, path).status, paths)} == {200}
        assert len(os.listdir(f"/proc/{dispatcher.process.pid}/fd")) < 200
        with contextlib.suppress(ConnectionResetError):
            assert idle[0].recv(1) == b""
        dispatcher.process.terminate()
        assert dispatcher.process.wait(60) == 0
    assert ask(start(cluster, "--http", http_address(dispatcher)), "/healthz").status == 200


def test_a_loopback_port_answers_to_no_web_sites_name(server):
    def code(path, host):
        return ask(server, path, headers={"Host": host}).status

    for host in ("localhost:8080", "LOCALHOST", "127.0.0.1:1", "[::1]:80"):
        assert code("/status.json", host) == 200
    for host in ("example.test", "localhost.example.test:80", "127.0.0.1.example.test"):
        assert {code(path, host) for path in PRIVATE_PATHS} == {403}
        assert code("/healthz", host) == 200


def test_a_port_in_use_or_a_wrong_address_is_an_error(server):
    taken = http_address(server)
    for address, words in ((taken, f"{taken}: Address already in use"), ("9090", "HOST:PORT")):
        command = [NATIVE_COMMAND, "coordinator", "--listen", "127.0.0.1:0", "--http", address]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stdout) == (2, "")
        assert "--http" in result.stderr
        assert words in result.stderr


def test_each_process_of_a_worker_has_a_port(cluster):
    supervisor = cluster.add_worker("--processes", "2", *HTTP, native=True, join=False)
    ports = supervisor.wait_for(r"http on (\S+)\n", 2)
    assert len({status(address)["address"] for address in ports}) == 2


def test_with_tls_it_speaks_only_https(cluster, tmp_path):
    identity = Authority(tmp_path).issue()
    dispatcher = start(cluster, env=os.environ | identity.variables())
    with pytest.raises((ConnectionError, http.client.BadStatusLine)):
        ask(dispatcher, "/healthz")
    anonymous = ssl.create_default_context(cafile=identity.ca)
    with connect(dispatcher) as stalled:
        stalled.sendall(b"\x16\x03\x01")
        assert status(dispatcher, context=anonymous)["kind"] == "dispatcher"
    assert ask(dispatcher, "/", "POST", anonymous, body=bytes(1 << 20)).status == 405


def test_with_mutual_tls_only_the_probes_need_no_certificate(cluster, tmp_path):
    authority = Authority(tmp_path)
    dispatcher = start(cluster, env=os.environ | authority.issue().variables(mutual=True))
    anonymous = ssl.create_default_context(cafile=authority.path)
    for path in ("/healthz", "/readyz"):
        assert ask(dispatcher, path, context=anonymous).text == "ok\n"
    for path in PRIVATE_PATHS:
        answer = ask(dispatcher, path, context=anonymous)
        assert answer.status == 403
        assert "client certificate" in answer.text
    assert status(dispatcher, context=authority.issue().client_context())["kind"] == "dispatcher"
    for identity in (Authority(tmp_path).issue(), authority.issue(days=(-2, -1))):
        context = ssl.create_default_context(cafile=authority.path)
        context.load_cert_chain(identity.cert, identity.key)
        with pytest.raises((ssl.SSLError, ConnectionError)):
            ask(dispatcher, "/status.json", context=context)

"""Real processes and files for the tests."""

import concurrent.futures
import contextlib
import functools
import itertools
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
from PIL import Image

import headrace as hr

ROOT = Path(__file__).parent.parent
COMMAND = str(Path(sys.executable).with_name("headrace"))
NATIVE_COMMAND = str(ROOT / "build" / "headrace")


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def train_until(loader, condition, step=0.01, batches=None):
    """Takes a batch every `step` seconds, until the loader's statistics meet the condition."""
    deadline = time.monotonic() + 60
    for _ in batches or loader:
        time.sleep(step)
        if condition(stats := loader.stats()):
            return stats
        assert time.monotonic() < deadline, stats
    raise AssertionError("the data ran out")


def patiently(call):
    """Repeats a call of a loader whose short timeout is meant for another wait."""
    deadline = time.monotonic() + 60
    while True:
        try:
            return call()
        except (hr.DeadlineExceeded, hr.Unavailable) as error:
            if "gave up after" not in str(error) or time.monotonic() > deadline:
                raise


def await_timeout(call, pattern, kind=hr.DeadlineExceeded):
    """Repeats a loader's call until it times out for this reason, and no longer in setting up."""

    def attempt():
        try:
            call()
        except kind as error:
            if re.search(pattern, str(error)):
                return
            raise
        raise AssertionError("the call did not time out")

    patiently(attempt)


def _ports():
    """Ports below those that the kernel picks, so that none is taken before its server binds it.

    A process claims a hundred by holding the first, which keeps test runs apart.
    """
    firsts = range(23_000, 32_700, 100)
    with contextlib.ExitStack() as claims:
        for first in random.SystemRandom().sample(firsts, len(firsts)):
            if not _binds(claims.enter_context(socket.socket()), first):
                continue
            for port in range(first + 1, first + 100):
                with socket.socket() as probe:
                    is_free = _binds(probe, port)
                if is_free:
                    yield port


def _binds(unbound, port):
    try:
        unbound.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True


_PORTS = _ports()
_PORTS_LOCK = threading.Lock()


def free_address():
    """It stays free, also between a server's runs, and is given only once."""
    with _PORTS_LOCK:
        return f"127.0.0.1:{next(_PORTS)}"


def addresses(**counts):
    """A cluster spec with this many tasks in each job."""
    return {job: [free_address() for _ in range(count)] for job, count in counts.items()}


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def ancestors():
    """Of this process, from its parent on."""
    pid = os.getppid()
    while pid > 1:
        yield pid
        pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def with_package(folder, name, version):
    """The variables of a process that finds such a package installed."""
    (package := Path(folder) / version / "site-packages" / name).mkdir(parents=True)
    (package / "__init__.py").write_text(f"__version__ = {version!r}")
    return {"PYTHONPATH": str(package.parent)}


def write_files(folder, files):
    for name, text in files.items():
        (path := Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    return folder


def plain(value):
    """A value as lists, for comparing."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def read(dataset, **options):
    """One epoch."""
    with hr.Loader(dataset, **options) as loader:
        return list(loader)


@functools.cache
def undisturbed(dataset, service):
    return plain(read(dataset, service=service))


def flat(batches):
    """The sorted samples of some batches of numbers."""
    return sorted(sample for batch in batches for sample in np.ravel(batch).tolist())


def real_rows(loader, steps=None):
    """The rows of each of a pass's first `steps` batches, without padding."""
    return [batch[: loader.num_valid].tolist() for batch in itertools.islice(loader, steps)]


def await_file(path):
    """For stages that a test holds back."""
    wait_until(Path(path).exists, 100)


def is_first(marker):
    """True for exactly one caller, even if two workers have the same sample at the same moment."""
    try:
        with open(marker, "x") as file:
            file.write(str(os.getpid()))
    except FileExistsError:
        return False
    return True


def start_script(folder, source, *arguments, **options):
    path = Path(folder) / "script.py"
    path.write_text(textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, path, *map(str, arguments)], **pipes | options)


def run_script(folder, source, *arguments, **options):
    """Runs a user's script to a clean end, and returns what it printed."""
    with start_script(folder, source, *arguments, **options) as process:
        try:
            output, errors = process.communicate(timeout=110)
        finally:
            process.kill()
    assert process.returncode == 0, errors
    return output


def together(function, arguments):
    """Calls the function for each argument at once."""
    with concurrent.futures.ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(function, arguments))


def await_line(process, words):
    """The process's next line of output that has them."""
    passed = []
    while words not in (line := process.stdout.readline()):
        assert line, "".join(passed)
        passed.append(line)
    return line


def finish(processes):
    """What each has printed by its clean end. Each is given a line of input."""
    outputs = together(lambda p: p.communicate(p.stdin and "\n", timeout=110)[0], processes)
    assert not any(process.returncode for process in processes), "\n".join(outputs)
    return outputs


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def at_addresses(text, tasks):
    """The docs' graph servers have the ports from 2220 on."""
    return re.sub(r"127\.0\.0\.1:222(\d)", lambda found: tasks[int(found[1])], text)


def recipe(framework, address):
    """The docs' example of using the coordinator from a framework."""
    (source,) = blocks(ROOT / "docs" / "coordination.md", f"python {framework}")
    return source.replace("127.0.0.1:5051", address)


def picture(seed, height, width):
    """Smooth colours with some noise, like a photograph."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (6, 6, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC), dtype=float)
    return Image.fromarray((smooth + rng.normal(0, 8, smooth.shape)).clip(0, 255).astype(np.uint8))


def write_images(root, classes, each):
    for i in range(classes * each):
        folder = root / f"class{i // each}"
        folder.mkdir(exist_ok=True)
        picture(i, 90 + 3 * i, 150 - 2 * i).save(folder / f"{i:03}.jpg", quality=90)
    return root


class Server:
    def __init__(self, command, log, **options):
        self._log = log
        with log.open("w") as file:
            self.process = subprocess.Popen(command, stdout=file, stderr=file, **options)
        self.address = self.wait_for(r"listening on (\S+)")[0]

    @property
    def log(self):
        return self._log.read_text()

    def wait_for(self, pattern, count=1):
        def matches():
            ended = self.process.poll() is not None
            found = re.findall(pattern, self.log)
            assert len(found) >= count or not ended, self.log
            return found if len(found) >= count else None

        return wait_until(matches)

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: ") T " in Path(f"/proc/{self.process.pid}/stat").read_text())
        yield
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    def __init__(self, folder):
        self._folder = folder / "cluster"
        self._folder.mkdir()
        self._servers = []
        self.address = free_address()
        self.workers = []

    def start(self, workers=0, *flags, program=NATIVE_COMMAND):
        self.dispatcher = self.run("dispatcher", "--listen", self.address, *flags, program=program)
        for _ in range(workers):
            self.add_worker()
        return self

    def add_worker(self, *flags, native=False, join=True, variables=None, **options):
        options.setdefault("env", os.environ | (variables or {}))
        program = NATIVE_COMMAND if native else COMMAND
        worker = self.run(
            "worker", "--dispatcher", self.address, *flags, program=program, **options
        )
        self.workers.append(worker)
        if join:
            worker.wait_for("joined the dispatcher")
        return worker

    def coordinate(self, *flags):
        self.coordinator = self.run(
            "coordinator", "--listen", self.address, *flags, program=NATIVE_COMMAND
        )
        return self

    def serve(self, *flags):
        """A graph server with no cluster."""
        return self.run("server", "--listen", "127.0.0.1:0", *flags, program=NATIVE_COMMAND)

    def serve_task(self, spec, job, task=0, *flags):
        place = ("--cluster", json.dumps(spec), "--job", job, "--task", str(task))
        return self.run("server", *place, *flags, program=NATIVE_COMMAND)

    @contextlib.contextmanager
    def agents(self, count):
        agents = together(lambda task: hr.join(self.address, task), range(count))
        try:
            yield agents
        finally:
            for agent in agents:
                agent.close()

    def loader(self, dataset, **options):
        """A loader that has reached all workers."""
        loader = hr.Loader(dataset, service=self.address, **options)
        loader.connect()
        return loader

    def run(self, *arguments, program=COMMAND, **options):
        options.setdefault("cwd", self._folder)
        log = self._folder / f"{len(self._servers)}.log"
        self._servers.append(Server([program, *arguments], log, **options))
        return self._servers[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.kill()

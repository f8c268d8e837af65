"""headrace.ray, on a real Ray of two nodes."""

import re
import secrets
import signal
import sys
from pathlib import Path

import pytest
from sandbox import Sandbox

from headrace.ray._sizing import Autoscaler, Backoff
from public_names import assert_unchanged
from support import ROOT, blocks, run_script

DRIVERS = Path(__file__).with_name("ray_drivers.py")
TOKEN = secrets.token_hex(16)  # Only drivers are given it.
DRIVER = {"HEADRACE_TOKEN": TOKEN}

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def machine():
    with Sandbox() as sandbox:
        # Should a driver start a Ray of its own, that asks the clouds' metadata addresses unless
        # it finds this file, even with statistics off.
        (sandbox.folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        sandbox.variables |= {
            "RAY_USAGE_STATS_ENABLED": "0",
            # A node's address is then 127.0.0.1, and not found by dialling a public one.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_TMPDIR": str(sandbox.folder),
            "RAY_enable_worker_prestart": "0",
            "RAY_memory_monitor_refresh_ms": "0",
            "PYTHONPATH": str(ROOT / "tests"),
        }
        nodes = sandbox.start(sys.executable, DRIVERS, "cluster")
        ready = sandbox.wait_until(lambda: re.search(r"ready at (\S+)\n", nodes.log()), nodes)
        assert ready[1].startswith("127.0.0.1:")
        assert "UsageStatsHead" not in str(sandbox.processes())
        sandbox.variables["RAY_ADDRESS"] = ready[1]
        yield sandbox


def of_pools(machine):
    """The actors' processes, and their children."""
    return [
        arguments
        for arguments in machine.processes().values()
        if "headrace" in arguments or arguments[0].startswith("ray::Headrace")
    ]


@pytest.fixture
def ray(machine):
    yield machine
    machine.wait_until(lambda: not of_pools(machine))
    assert machine.attempts_to_get_out() == 0


def test_a_starved_job_gains_workers_outlives_actors_and_gives_them_back(ray):
    printed = ray.run(sys.executable, DRIVERS, "elastic", variables=DRIVER)
    assert "replacing the dispatcher of the pool" in printed


def test_the_token_and_modules_travel_and_a_killed_driver_leaves_nothing(ray, tmp_path):
    (tmp_path / "beside_the_driver.py").write_text("def add_ten(x):\n    return x + 10\n")
    (tmp_path / "apart" / "uploaded").mkdir(parents=True)
    (tmp_path / "apart" / "uploaded" / "__init__.py").write_text("VALUE = 100\n")
    driver = ray.start(sys.executable, DRIVERS, "travelling", variables=DRIVER, cwd=tmp_path)
    ray.wait_until(lambda: "open\n" in driver.log(), driver)

    assert len(of_pools(ray)) == 4
    assert TOKEN not in str(ray.processes())
    files = [path for path in ray.folder.rglob("*") if path.is_file()]
    assert any(path.name == "raylet.out" for path in files)
    assert not [path for path in files if TOKEN.encode() in path.read_bytes()]

    ray.signal(driver, signal.SIGKILL)
    ray.wait_until(lambda: not of_pools(ray))


def test_mistakes_are_named_and_ray_may_be_shut_down_first(ray):
    ray.run(sys.executable, DRIVERS, "mistakes", variables=DRIVER)


def test_the_docs_example_runs(ray, tmp_path):
    (source,) = blocks(ROOT / "docs" / "deployment.md", "python ray")
    (tmp_path / "example.py").write_text(source)
    assert "[500, 500]" in ray.run(sys.executable, tmp_path / "example.py", variables=DRIVER)


def test_without_ray_the_import_says_what_to_install(tmp_path):
    script = """
        import sys, headrace
        assert "ray" not in sys.modules
        sys.modules["ray"] = None
        try:
            import headrace.ray
        except ModuleNotFoundError as error:
            print(error)
    """
    assert "pip install ray" in run_script(tmp_path, script)


def test_a_pool_grows_at_once_and_shrinks_to_the_most_that_was_wanted_lately():
    sizer = Autoscaler(low=1, high=8, delay=60)
    assert sizer.size == 1
    story = [(0, 5, 5), (10, 3, 5), (59, 0, 5), (60, 0, 3), (70, 0, 1), (71, 99, 8), (200, 2, 2)]
    for now, wanted, size in story:
        sizer.observe(wanted, now)
        assert sizer.size == size, now


def test_actors_that_die_young_are_replaced_ever_later():
    backoff = Backoff()
    now = 0
    for pause in (0.5, 1, 2, 4, 8, 16, 30, 30):
        backoff.note_death(age=1, now=now)
        backoff.note_death(age=1, now=now)
        assert not backoff.is_due(now + pause - 0.1)
        now += pause
        assert backoff.is_due(now)
    backoff.note_death(age=60, now=now)
    assert backoff.is_due(now)


def test_the_public_names_are_those_released():
    assert_unchanged("headrace.ray")

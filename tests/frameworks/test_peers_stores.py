"""Ranks find each other by a framework alone, and on other hosts through its store."""

import os
import signal

import pytest

from peer_support import Job, on_all
from support import free_address

STARTS = {
    "jax": "import jax; jax.distributed.initialize('{address}', 2, int(sys.argv[2]), "
    "coordinator_bind_address='{address}')",
    "torch": "import torch.distributed as dist; dist.init_process_group('gloo', "
    "'tcp://{address}', rank=int(sys.argv[2]), world_size=2)",
}
# Their own sockets are out of each other's reach, as on two hosts.
APART = (
    "from headrace._loader.peers import host; host._SLOTS = 0; "
    "os.environ['HEADRACE_HOST_ID'] = sys.argv[2]; "
)
LOOPBACK = "0100007F"


@pytest.mark.parametrize("framework", STARTS)
def test_on_one_host_and_on_two(framework):
    with Job() as job:
        ranks = job.start(2 * [{"JAX_PLATFORMS": "cpu", "GLOO_SOCKET_IFNAME": "lo"}])
        on_all(ranks, STARTS[framework].format(address=free_address()))
        start = "start(native=True, rank=int(sys.argv[2]), world_size=2, lanes=8)"
        expected = [job.expected(rank, 2, native=True) for rank in range(2)]
        before = on_all(ranks, "ports()")

        assert on_all(ranks, f"{start}; take()") == expected
        assert on_all(ranks, "sharing()") == 2 * [(1, "")]
        assert on_all(ranks, "ports()") == before
        on_all(ranks, "loader.close()")

        assert on_all(ranks, f"{APART}{start}; take()") == expected
        for rank, others in zip(ranks, before, strict=True):
            rank.await_sharing(1)
            assert {worker["transport"] for worker in rank("loader.stats()['workers']")} == {
                "direct",
                "tcp",
            }
            (port,) = {*rank("ports()")} - {*others}
            assert port.startswith(LOOPBACK)
        if framework == "jax":  # Its own shutdown waits for all processes.
            job.finish(ranks)
            return

        # The store stops with rank 0, which holds up neither rank 1's batches nor its exit.
        os.kill(ranks[0].pid, signal.SIGSTOP)
        assert ranks[1](f"{start}; take()") == expected[1]
        ranks[1].connection.send(None)
        assert job.processes[1].wait(20) == 0

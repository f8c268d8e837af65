"""Four ranks under torchrun on two hosts, without a service."""

import sys

import pytest
from namespaces import Network

from peer_support import SCRIPT, Job, on_all

HOSTS = ("gpu0", "gpu1")


def torchrun(job, network, variables):
    for number, host in enumerate(HOSTS):
        flags = ("--nnodes=2", "--nproc-per-node=2", f"--node-rank={number}", "--master-addr=gpu0")
        launcher = (sys.executable, "-m", "torch.distributed.run", *flags)
        job.run([*network[host].enter, *launcher, SCRIPT, job.folder], variables)
    return job.accept(4)


@pytest.mark.timeout(300)
def test_each_sample_is_computed_once_and_no_fault_changes_a_batch(cluster, authority, tmp_path):
    with Network(HOSTS, cluster, tmp_path) as network, Job() as job:
        ranks = torchrun(job, network, {"OMP_NUM_THREADS": 1})
        on_all(ranks, "import torch.distributed; None")  # As a trainer would have.

        def expected(epoch):
            return [job.expected(rank, 4, epoch) for rank in range(4)]

        def await_all_sharing():
            for rank in ranks:
                rank.await_sharing(3)

        assert on_all(ranks, "start(); take()") == expected(0)
        assert on_all(ranks, "sharing()") == 4 * [(3, "")]
        assert job.calls_per_sample() < 1.1
        for number, rank in enumerate(ranks):
            transports = sorted(each["transport"] for each in rank("loader.stats()['workers']"))
            assert transports == ["shared_memory", "shared_memory", "tcp", "tcp"]
            (port,) = rank("ports()")
            assert port.startswith(f"0{number // 2 + 1}004D0A:")  # Only its own 10.77.0.x.

        # These loaders prefetch next to nothing, so each fault finds work under way. They use TLS.
        for number, rank in enumerate(ranks):
            variables = authority.issue(HOSTS[number // 2]).variables(mutual=True)
            rank(f"loader.close(); os.environ.update({variables})")
        taken = on_all(ranks, "start(memory=1); take(8)")
        await_all_sharing()

        def train(steps):
            for batches, more in zip(taken, on_all(ranks, f"take({steps})"), strict=True):
                batches += more

        job.kill_workers(ranks[2])
        train(12)
        await_all_sharing()
        with network.cut_off("gpu1"):
            train(12)
            for rank in ranks:
                rank.await_sharing(1, "cannot be used")
        await_all_sharing()
        train(None)
        assert taken == expected(0)
        job.finish(ranks)

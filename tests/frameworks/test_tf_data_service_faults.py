"""Stock tf.data clients while workers and the dispatcher come and go."""

import collections
import concurrent.futures
import subprocess

import pytest
import tensorflow as tf
from tf_data_support import RESERVED, TASKS, Policy, Pool, Relay, numbers, service, take

import headrace as hr
from support import NATIVE_COMMAND, Server, wait_until
from web import HTTP, metrics

Dataset = tf.data.Dataset


@pytest.fixture
def pool(tmp_path):
    with Pool(tmp_path) as made:
        yield made


def stop(server):
    server.process.terminate()
    assert server.process.wait() == 0


@pytest.mark.parametrize("policy", [Policy.DYNAMIC, Policy.DATA])
def test_a_killed_worker_loses_nothing_and_its_repeats_are_counted(pool, policy):
    pool.start(2, "--lanes", "4", *HTTP)
    dataset = Dataset.range(2000).shuffle(500, seed=1)
    iterator = iter(pool.distribute(dataset, policy, job_name="job"))
    got = take(iterator, 700)
    pool.workers[0].kill()
    (logged,) = pool.dispatcher.wait_for("job .job. redelivers .* at most ([0-9]+) elements")
    (job,) = hr.status(pool.address)["pool"]["tf_data"]
    found = metrics(pool.dispatcher)
    series = f'job_repeated_total{{job_id="{job["id"]}",job_name="job"}}'
    assert int(logged) == job["repeated"] == found[series] == found["repeated_total"]
    got += numbers(iterator)
    assert set(got) == set(range(2000))
    assert len(got) - 2000 <= pool.repeated() <= 2 * RESERVED + TASKS


def test_a_replacement_goes_on_with_the_copy_of_a_killed_worker(pool):
    pool.start(1)
    iterator = iter(pool.distribute(Dataset.range(500), max_outstanding_requests=1))
    got = take(iterator, 100)
    pool.workers[0].kill()
    pool.add_worker()
    got += numbers(iterator)
    assert list(dict.fromkeys(got)) == list(range(500))
    assert len(got) - 500 <= pool.repeated() <= RESERVED + TASKS


def test_a_silent_worker_repeats_no_more_when_it_wakes(pool):
    pool.start(2, "--lanes", "2", "--worker-timeout", "1s")
    iterator = iter(pool.distribute(Dataset.range(2000), Policy.DYNAMIC))
    got = take(iterator, 200)
    with pool.workers[0].frozen():
        pool.dispatcher.wait_for("left: it was silent")
    got += numbers(iterator)
    assert set(got) == set(range(2000))
    assert len(got) - 2000 <= pool.repeated()


def test_one_client_ends_while_another_has_yet_to_acknowledge_and_the_worker_then_dies(pool):
    pool.start(1)
    idle, quick = (
        iter(pool.distribute(Dataset.range(300), Policy.DYNAMIC, job_name="shared"))
        for _ in range(2)
    )
    got = take(idle, 10)
    got += numbers(quick)
    pool.workers[0].kill()
    pool.add_worker()
    got += numbers(idle)
    assert set(got) == set(range(300))
    assert 0 < len(got) - 300 <= pool.repeated() <= TASKS


def test_responses_that_a_broken_connection_has_swallowed_come_again(pool):
    with Relay() as relay:
        relay.target = pool.start(0).add_worker("--advertise", relay.address).address
        iterator = iter(pool.distribute(Dataset.range(600).shuffle(50), Policy.DYNAMIC))
        got = take(iterator, 100)
        relay.swallow_a_response()
        got += numbers(iterator)
    assert relay.swallowed
    assert set(got) == set(range(600))
    assert len(got) - 600 <= pool.repeated() <= 2 * TASKS


def test_workers_that_join_and_stop_lose_nothing(pool):
    pool.start(1)
    iterator = iter(pool.distribute(Dataset.range(10**4).shuffle(100), Policy.DYNAMIC))
    got = take(iterator, 100)
    late = pool.add_worker()
    late.wait_for("opened tf.data task")
    got += take(iterator, 300)
    stop(pool.workers[0])
    got += take(iterator, 300)
    # With no worker left, the lanes wait for the next.
    with concurrent.futures.ThreadPoolExecutor() as threads:
        rest = threads.submit(numbers, iterator)
        stop(late)
        pool.add_worker()
        assert sorted(got + rest.result()) == list(range(10**4))
    assert pool.repeated() == 0


def test_a_late_worker_adds_a_copy_without_sharding(pool):
    pool.start(1)
    iterator = iter(pool.distribute(Dataset.range(200)))
    got = take(iterator, 50)
    pool.add_worker().wait_for("opened tf.data task")
    assert sorted(got + numbers(iterator)) == sorted([*range(200)] * 2)


def test_losing_more_workers_than_the_client_has_calls(pool):
    pool.start(4)
    iterator = iter(pool.distribute(Dataset.range(100), max_outstanding_requests=1))
    got = take(iterator, 40)
    for worker in pool.workers[1:]:
        worker.kill()
    counts = collections.Counter(got + numbers(iterator))
    assert sorted(counts) == list(range(100))
    assert min(counts.values()) == 4
    assert counts.total() - 400 <= pool.repeated()


def test_the_servers_may_start_after_the_client(pool):
    with concurrent.futures.ThreadPoolExecutor() as threads:
        got = threads.submit(pool.read, Dataset.range(10))
        pool.start().dispatcher.wait_for("waits for a worker")
        pool.add_worker()
        assert sorted(got.result()) == list(range(10))


def test_reading_goes_on_through_restarts_of_the_dispatcher(pool, tmp_path):
    flags = ("--state-dir", tmp_path / "state")
    pool.start(2, *flags)
    dataset_id = service.register_dataset(pool.address, Dataset.range(2000))
    read = pool.from_id(dataset_id, Policy.DYNAMIC, job_name="kept")
    unstarted = iter(pool.distribute(Dataset.range(5), Policy.DYNAMIC))
    iterator = iter(read)
    got = take(iterator, 100)
    for end in (Server.kill, stop):
        end(pool.dispatcher)
        got += take(iterator, 300)
        pool.start(0, *flags).dispatcher.wait_for("worker .* joined", 2)
        got += take(iterator, 100)
    assert sorted(got + numbers(iterator)) == list(range(2000))
    assert sorted(numbers(unstarted)) == list(range(5))
    assert sorted(numbers(read)) == list(range(2000))


def test_a_worker_stopped_during_an_outage_waits_to_hand_its_lanes_back(pool, tmp_path):
    flags = ("--state-dir", tmp_path / "state")
    worker = pool.start(0, *flags).add_worker("--drain-timeout", "5m")
    iterator = iter(pool.distribute(Dataset.range(1000), Policy.DYNAMIC))
    got = take(iterator, 100)
    pool.dispatcher.kill()
    got += take(iterator, 300)  # Far past what the journal knows.
    worker.process.terminate()
    wait_until(lambda: hr.status(worker.address)["not_ready"] == "it is draining")
    pool.start(0, *flags)
    assert worker.process.wait() == 0
    pool.add_worker()
    assert sorted(got + numbers(iterator)) == list(range(1000))


@pytest.mark.parametrize("end", [Server.kill, stop])
def test_a_job_ends_though_a_worker_has_gone_during_an_outage(pool, tmp_path, end):
    flags = ("--state-dir", tmp_path / "state")
    worker = pool.start(0, *flags).add_worker("--drain-timeout", "100ms")
    iterator = iter(pool.distribute(Dataset.range(300), Policy.DYNAMIC))
    got = take(iterator, 100)
    pool.dispatcher.kill()
    end(worker)
    pool.start(1, *flags, "--worker-timeout", "1s")
    got += numbers(iterator)
    assert set(got) == set(range(300))
    pool.dispatcher.wait_for("while the dispatcher was down")


def test_without_a_journal_a_restart_is_a_clear_error(pool):
    pool.start(1)
    iterator = iter(pool.distribute(Dataset.range(10).repeat()))
    take(iterator, 1)
    pool.dispatcher.kill()
    pool.start()
    with pytest.raises(tf.errors.NotFoundError, match="--state-dir"):
        numbers(iterator)
    pool.workers[0].wait_for("freed tf.data task")


def test_jobs_are_kept_while_they_have_clients_and_no_longer(pool):
    pool.start(1, "--job-timeout", "3s", "--tasks-per-worker", "1")

    def named(name):
        return iter(pool.distribute(Dataset.range(100), job_name=name))

    unstarted, used, left = named("unstarted"), named("used"), named("left")
    unnamed = iter(pool.distribute(Dataset.range(100)))
    assert take(used, 3) == take(left, 3) == take(unnamed, 3) == [0, 1, 2]
    del left, unnamed
    pool.dispatcher.wait_for("forgot tf.data job .left")
    pool.workers[0].wait_for("freed tf.data task", 2)
    assert numbers(named("left")) == numbers(unstarted) == list(range(100))
    assert numbers(used) == list(range(3, 100))


def test_a_job_shows_in_the_status_and_keeps_its_pool_from_being_idle(pool):
    def jobs_after(seconds):
        due = hr.status(pool.address)["uptime_seconds"] + seconds
        wait_until(lambda: hr.status(pool.address)["uptime_seconds"] >= due)
        status = hr.status(pool.address)["pool"]
        return status["tf_data_jobs"], status["jobs_started"]

    pool.start(1, "--exit-when-idle", "200ms")
    readers = [pool.distribute(Dataset.range(100), job_name="shared") for _ in range(2)]
    assert jobs_after(0.6) == (0, 0)
    iterators = [iter(each) for each in readers]
    take(iterators[0], 1)
    assert jobs_after(0.6) == (1, 1)
    table = subprocess.check_output([NATIVE_COMMAND, "status", pool.address], text=True)
    assert "1 tf.data job" in table
    # What is left of the epoch stays for --job-timeout, but has no client.
    del iterators
    assert [each.process.wait() for each in (pool.dispatcher, *pool.workers)] == [0, 0]
    assert "idle for 200ms" in pool.dispatcher.log


def test_a_trainer_that_lags_jumps_to_the_oldest_cached_element(pool):
    pool.start(0, "--tasks-per-worker", "1").add_worker("--cache", "5KB")

    def trainer(name):
        cache = service.CrossTrainerCache(trainer_id=name)
        endless = Dataset.range(10**6).repeat()
        return iter(pool.distribute(endless, job_name="job", cross_trainer_cache=cache))

    leader = trainer("leader")
    assert take(leader, 200) == list(range(200))
    late = take(trainer("late"), 100)
    assert 150 < late[0] < 200
    assert late == list(range(late[0], late[0] + 100))


@pytest.mark.parametrize("end", [Server.kill, stop])
def test_each_trainer_of_a_cache_goes_on_where_it_was_when_the_worker_goes(pool, end):
    def trainer(name):
        cache = service.CrossTrainerCache(trainer_id=name)
        endless = Dataset.range(10**6).repeat()
        return iter(pool.distribute(endless, job_name="job", cross_trainer_cache=cache))

    pool.start(1, "--tasks-per-worker", "1")
    trainers = [trainer("leader"), trainer("laggard")]
    got = [take(trainers[0], 300), take(trainers[1], 50)]
    end(pool.workers[0])
    pool.add_worker()
    for iterator, own in zip(trainers, got, strict=True):
        while 400 not in own:
            own.extend(take(iterator, 1))
        assert list(dict.fromkeys(own)) == list(range(401))
    assert sum(map(len, got)) - 2 * 401 <= pool.repeated() <= (0 if end is stop else 2 * 17)


class Consumers:
    """The clients of a coordinated read. As trainers do, each waits for all at every step."""

    def __init__(self, pool, dataset, count, name="rounds", policy=Policy.OFF):
        options = {"job_name": name, "num_consumers": count}
        self.iterators = [
            iter(pool.distribute(dataset, policy, consumer_index=i, **options))
            for i in range(count)
        ]

    def steps(self, count):
        def read(iterator):
            return next(iterator).numpy().tolist()

        with concurrent.futures.ThreadPoolExecutor(len(self.iterators)) as threads:
            return [tuple(threads.map(read, self.iterators)) for _ in range(count)]


def in_step(steps):
    """Whether each step has a run of numbers that starts at a multiple of its length."""
    return all(s == tuple(range(s[0], s[0] + len(s))) and s[0] % len(s) == 0 for s in steps)


def copies_begun(steps):
    return sum(step[0] == 0 for step in steps)


def counting():
    return Dataset.range(10**9).repeat()


@pytest.mark.parametrize(("workers", "count"), [(1, 1), (1, 3), (3, 2)])
def test_coordinated_consumers_get_a_run_from_one_worker_at_each_step(pool, workers, count):
    pool.start(workers)
    consumers = Consumers(pool, counting(), count)
    steps = consumers.steps(60)
    while copies_begun(steps) < workers:
        steps += consumers.steps(10)
    assert in_step(steps)
    assert copies_begun(steps) == workers


def test_coordinated_consumers_get_batches_of_one_bucket(pool):
    pool.start(2)
    rows = Dataset.range(1000).repeat().map(lambda x: tf.fill([x * 7 % 12 + 1], x))
    batches = rows.bucket_by_sequence_length(lambda row: tf.shape(row)[0], [5, 9], [2, 2, 2])
    rounds = batches.group_by_window(
        lambda batch: tf.cast(tf.shape(batch)[1] - 1, tf.int64) // 4, lambda _, window: window, 3
    )
    steps = Consumers(pool, rounds, 3, policy=Policy.DYNAMIC).steps(40)
    buckets = [{(len(batch[0]) - 1) // 4 for batch in step} for step in steps]
    assert {frozenset(each) for each in buckets} == {frozenset([i]) for i in range(3)}


def test_coordinated_reads_refuse_what_cannot_work(pool):
    pool.start(1)
    with pytest.raises(tf.errors.FailedPreconditionError, match="infinite"):
        Consumers(pool, Dataset.range(100), 2, "finite")
    with pytest.raises(tf.errors.FailedPreconditionError, match="infinite"):
        Consumers(pool, Dataset.range(9).filter(lambda x: x > 1), 2, "ending").steps(10)
    assert in_step(Consumers(pool, counting(), 2).steps(10))
    with pytest.raises(tf.errors.FailedPreconditionError, match="new job_name"):
        Consumers(pool, counting(), 2).steps(1)
    read = pool.distribute(counting(), job_name="n", consumer_index=0, num_consumers=2)
    assert read.cardinality() == tf.data.INFINITE_CARDINALITY


@pytest.mark.parametrize("stopped", [2, 3])
def test_coordinated_consumers_stay_in_step_while_workers_join_and_stop(pool, stopped):
    pool.start(1)
    consumers = Consumers(pool, counting(), 3)
    steps = consumers.steps(10)
    for copies in (2, 3):
        pool.add_worker()
        while copies_begun(steps) < copies:
            steps += consumers.steps(10)
    for worker in pool.workers[:stopped]:
        stop(worker)
        steps += consumers.steps(20) if worker is not pool.workers[-1] else []
    pool.add_worker()
    assert in_step(steps + consumers.steps(50))


@pytest.mark.parametrize("workers", [1, 2])
def test_coordinated_consumers_get_back_in_step_after_workers_are_killed(pool, workers):
    pool.start(workers)
    consumers = Consumers(pool, counting(), 3)
    assert in_step(consumers.steps(10))
    for oldest in range(2):
        with concurrent.futures.ThreadPoolExecutor() as threads:
            reading = threads.submit(consumers.steps, 100)
            pool.workers[oldest].kill()
            pool.add_worker()
            reading.result()
        wait_until(lambda: in_step(consumers.steps(30)))


def test_coordinated_consumers_lose_nothing_with_a_worker(pool):
    pool.start(1)
    consumers = Consumers(pool, counting(), 3)
    steps = consumers.steps(10)
    pool.workers[0].kill()
    pool.add_worker()
    steps += consumers.steps(30)
    got = [number for step in steps for number in step]
    assert set(got) == set(range(max(got) + 1))
    assert len(got) - len(set(got)) <= pool.repeated()


def test_coordinated_consumers_stay_in_step_through_a_restart_of_the_dispatcher(pool, tmp_path):
    flags = ("--state-dir", tmp_path / "state")
    pool.start(2, *flags)
    consumers = Consumers(pool, counting(), 2)
    steps = consumers.steps(10)
    pool.dispatcher.kill()
    steps += consumers.steps(30)
    pool.start(0, *flags).dispatcher.wait_for("worker .* joined", 2)
    stop(pool.workers[0])
    steps += consumers.steps(30)
    assert in_step(steps)

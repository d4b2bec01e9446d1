"""Results on a Dask cluster or another executor equal those on local threads, even if workers die."""

import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
from helpers import format_fasta, generate_dna, generate_protein, mutate_sequence
from polars.testing import assert_frame_equal
from samples import write_sample_files

import bychance
from bychance.dask_executor import DaskWorkers, open_dask_workers


@pytest.fixture
def cluster(dask_cluster, monkeypatch):
    """Return the cluster with two workers, and reduce the task sizes so that small inputs produce many tasks."""
    monkeypatch.setattr("bychance.api.search.database.CHUNK_RESIDUE_COUNT", 40_000)
    monkeypatch.setattr("bychance.homology.scheduler._CELLS_PER_TASK", 4e6)
    monkeypatch.setattr("bychance.motifs.known.scan._WINDOWS_PER_TASK", 100)
    monkeypatch.setattr("bychance.selection.regions.interval_shuffle._MAX_DRAWS_PER_TASK", 256)
    monkeypatch.setattr("bychance.selection.cohort.analysis._MAX_BLOCK_SIZE", 1)
    dask_cluster.ensure_two_workers()
    return dask_cluster


@pytest.fixture
def search_inputs(rng):
    """Return 15 random queries and 800 random targets, with three homologues of each query planted in the targets."""
    queries = {f"q{index}": generate_protein(rng, length) for index, length in enumerate([40, 60, 90, 300, 400] * 3)}
    target_lengths = rng.integers(20, 400, 800)
    targets = {f"t{index}": generate_protein(rng, int(length)) for index, length in enumerate(target_lengths)}
    for index, query in enumerate([*queries.values()] * 3):
        targets[f"t{17 * index}"] += mutate_sequence(rng, query, rng.uniform(0.3, 0.8))
    return queries, targets


@pytest.mark.parametrize(
    "command_template",
    [
        "search queries.fa database.fa --iterations 2 -o {}/hits.tsv --summary {}/summary.tsv",
        "search reads.fq peaks.fa -o {}/hits.tsv",
        "motifs scan jaspar.txt long.fa --pvalue 0.01 -o {}/sites.tsv",
        "dnds run -i calls.vcf -b regions.bed --reference genes.ref -z 1000 --no-report -o {}",
        "dnds cohort -i calls.tsv --hla types.tsv --binders binders.bed --reference genes.ref --no-report -o {}",
    ],
)
def test_cluster_output_is_byte_identical_to_local_output(run_command, cluster, search_inputs, rng, command_template):
    def run_and_read_outputs(output_directory, *flags):
        Path(output_directory).mkdir()
        status, _, _ = run_command(*command_template.replace("{}", output_directory).split(), *flags)
        assert status == 0
        return {path.name: path.read_bytes() for path in Path(output_directory).iterdir()}

    queries, targets = search_inputs
    write_sample_files()
    Path("queries.fa").write_text(format_fasta(queries))
    Path("database.fa").write_text(format_fasta(targets))
    Path("long.fa").write_text(format_fasta({"long": generate_dna(rng, 9000)}))
    initial_task_count = sum(cluster.get_executed_task_counts().values())
    local_outputs = run_and_read_outputs("local")
    cluster_outputs = run_and_read_outputs("cluster", "--cluster", cluster.client.scheduler.address)
    assert local_outputs == cluster_outputs
    assert max(content.count(b"\n") for content in local_outputs.values()) > 1
    assert sum(cluster.get_executed_task_counts().values()) > initial_task_count


def test_broadcast_values_are_sent_once_and_transferred_once_per_worker(cluster, search_inputs, monkeypatch):
    queries, targets = search_inputs
    broadcast_values = []
    original_broadcast_value = DaskWorkers.broadcast_value

    def record_broadcast_value(workers, value):
        broadcast_values.append(value)
        return original_broadcast_value(workers, value)

    monkeypatch.setattr(DaskWorkers, "broadcast_value", record_broadcast_value)
    initial_task_counts = cluster.get_executed_task_counts()
    # Dask's active memory manager drops replicas that no queued task needs, which a worker would then fetch again.
    cluster.client.amm.stop()
    cluster.client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    bychance.search(queries, targets, executor=cluster.client.get_executor())
    assert not cluster.client.amm.running()
    cluster.client.amm.start()

    _search_job, *chunks = broadcast_values
    assert sum(len(chunk.sequences.codes) for chunk in chunks) == sum(map(len, targets.values()))
    for worker_address, task_count in cluster.get_executed_task_counts().items():
        assert task_count > initial_task_counts[worker_address] + len(broadcast_values)
    received_keys_by_worker = cluster.client.run(
        lambda dask_worker: [key for transfer in dask_worker.transfer_incoming_log for key in transfer["keys"]]
    )
    transfer_counts = {count for keys in received_keys_by_worker.values() for count in Counter(keys).values()}
    assert transfer_counts == {1}


def test_dask_workers_warn_once_when_all_workers_die_and_keep_memory_manager_running(cluster, caplog, monkeypatch):
    expected_warning = "all workers have disconnected; waiting for one to join"
    monkeypatch.setattr("bychance.dask_executor._WORKER_POLL_INTERVAL_SECONDS", 0.05)
    with open_dask_workers(cluster.client) as workers:
        assert cluster.client.amm.running()
        for worker_pid in cluster.client.run(os.getpid).values():
            os.kill(worker_pid, signal.SIGKILL)
        deadline = time.monotonic() + 60
        while expected_warning not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.05)
        future = workers.submit(abs, -1)
        cluster.ensure_two_workers()
        assert future.result() == 1
    assert caplog.text.count(expected_warning) == 1


def test_search_hits_are_unchanged_when_worker_is_killed_during_search(cluster, search_inputs):
    expected_hits = bychance.search(*search_inputs).hits
    worker_address, worker_pid = next(iter(cluster.client.run(os.getpid).items()))
    kill_task_count = cluster.get_executed_task_counts()[worker_address] + 5
    search_finished = threading.Event()
    killed_during_search = threading.Event()

    def kill_worker_after_five_tasks():
        while cluster.get_executed_task_counts()[worker_address] < kill_task_count and not search_finished.is_set():
            time.sleep(0.005)
        os.kill(worker_pid, signal.SIGKILL)
        if not search_finished.is_set():
            killed_during_search.set()

    kill_thread = threading.Thread(target=kill_worker_after_five_tasks)
    kill_thread.start()
    hits = bychance.search(*search_inputs, executor=cluster.scheduler_file).hits
    search_finished.set()
    kill_thread.join()
    assert killed_during_search.is_set()
    assert len(cluster.client.nthreads()) == 1
    assert_frame_equal(hits, expected_hits, check_exact=True)


def test_search_rejects_worker_with_different_version(cluster, search_inputs, monkeypatch):
    monkeypatch.setattr("bychance.dask_executor.__version__", "99")
    with pytest.raises(bychance.InputError, match="install version 99 on that worker"):
        bychance.search(*search_inputs, executor=cluster.client)


def test_missing_scheduler_file_error_names_cluster_option(run_command):
    Path("a.fa").write_text(">a\nMKWVTFISLL\n")
    status, _, stderr = run_command("search", "a.fa", "a.fa", "--cluster", "scheduler.json", "-o", "hits.tsv")
    assert status == 2
    assert stderr.count("\n") == 1
    assert "--cluster scheduler.json" in stderr
    assert not Path("hits.tsv").exists()


def test_search_accepts_process_pool_and_leaves_it_open(search_inputs):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert_frame_equal(bychance.search(*search_inputs, executor=pool).hits, bychance.search(*search_inputs).hits)
        assert pool.submit(abs, -1).result() == 1

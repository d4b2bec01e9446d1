"""A real Dask scheduler and workers, run as subprocesses on the loopback interface."""

import os
import subprocess
import sys

from distributed import Client

TIMEOUT_SECONDS = 60


class LoopbackCluster:
    """A scheduler and a connected `client`. It has no workers until `ensure_two_workers` is called."""

    def __init__(self, working_directory):
        self.scheduler_file = working_directory / "scheduler.json"
        self.processes = []
        self.start_process("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        self.client = Client(scheduler_file=str(self.scheduler_file), set_as_default=False, timeout=TIMEOUT_SECONDS)

    def start_process(self, role, *flags):
        """Start `dask <role>`, where `role` is "scheduler" or "worker", with the additional `flags`."""
        common_flags = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", self.scheduler_file]
        command = [sys.executable, "-m", "dask", role, *common_flags, *flags]
        # A short interval makes the active memory manager run during short test jobs, as it does during long ones.
        environment = os.environ | {"DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__INTERVAL": "20ms"}
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL, cwd=self.scheduler_file.parent, env=environment)
        self.processes.append(process)

    def ensure_two_workers(self):
        """Start single-threaded workers until there are two, and wait for them to connect."""
        for _ in range(2 - len(self.client.nthreads())):
            self.start_process("worker", "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0")
        self.client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)

    def get_executed_task_counts(self):
        """Return the number of tasks that each worker has executed, by worker address."""
        return self.client.run(lambda dask_worker: dask_worker.state.executed_count)

    def stop(self):
        """Close the client, and kill the scheduler and the workers."""
        self.client.close()
        for process in self.processes:
            process.kill()

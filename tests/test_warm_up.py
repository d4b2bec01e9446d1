"""The precompilation subprocess fills the kernel cache, is never required, and never outlives its parent."""

import os
import select
import signal
import subprocess
import sys

import pytest

from bychance.api.demo import _precompile_step
from bychance.kernel import get_kernel_cache
from bychance.motifs.discovery import extension
from bychance.parallel import resolve_thread_count
from bychance.selection.regions import interval_shuffle
from bychance.warm_up import list_module_kernels

requires_two_cpus = pytest.mark.skipif(resolve_thread_count(None) < 2, reason="requires two CPUs")
PRECOMPILE_FUNCTIONS_SOURCE = """
import time
import numpy as np
from bychance.kernel import sum_array

def compile_same_signature():
    sum_array(np.ones(3))

def compile_other_signature():
    sum_array(np.ones(3, np.int8))

def raise_error():
    raise ValueError

def block_with_open_pipe():
    with open("pipe", "w") as pipe:
        print("started", file=pipe, flush=True)
        time.sleep(60)
"""
PARENT_PROGRAM = """
import sys
import numpy as np
import precompile_functions
from bychance.kernel import sum_array
from bychance.warm_up import precompile_in_subprocess

function_name, thread_count = sys.argv[1:]
with precompile_in_subprocess(int(thread_count), [sum_array], getattr(precompile_functions, function_name)):
    print(sum_array(np.ones(3)), "loaded" if sum_array.stats.cache_hits else "compiled")
"""
SEARCH_PROGRAM = """
import bychance
from bychance.homology.precompile import PRECOMPILED_KERNELS, precompile_kernels

query = "MKWVTFISLLFLFSSAYSRGVFRRDAHKSEVAHRFKDLGEENFKALVLIAFAQYLQQCPFEDHVKLVNEVTEFAKTCVADESAENCDKS"
bychance.search(query, query + "GGSG" + query, threads=1)
print([len(kernel.signatures) for kernel in PRECOMPILED_KERNELS])
precompile_kernels()
print([len(kernel.signatures) for kernel in PRECOMPILED_KERNELS])
"""


@pytest.fixture
def start_parent(tmp_path):
    """Return a function that starts `PARENT_PROGRAM` with one of the precompile functions, in a temporary cache."""
    (tmp_path / "precompile_functions.py").write_text(PRECOMPILE_FUNCTIONS_SOURCE)
    (tmp_path / "program.py").write_text(PARENT_PROGRAM)

    def start_process(function_name, thread_count=2, cache_path="cache"):
        return subprocess.Popen(
            [sys.executable, "program.py", function_name, str(thread_count)],
            cwd=tmp_path,
            env=os.environ | {"BYCHANCE_CACHE": str(tmp_path / cache_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start_process


def wait_for_output(process):
    output, _ = process.communicate(timeout=50)
    return output


@requires_two_cpus
@pytest.mark.parametrize(
    ("arguments", "expected_origin"),
    [
        (["compile_same_signature"], "loaded"),
        (["compile_other_signature"], "compiled"),
        (["raise_error"], "compiled"),
        (["compile_same_signature", 1], "compiled"),
        (["compile_same_signature", 2, "program.py/not a directory"], "compiled"),
    ],
)
def test_kernel_is_loaded_from_subprocess_or_else_compiled_by_parent(start_parent, arguments, expected_origin):
    assert wait_for_output(start_parent(*arguments)) == f"3.0 {expected_origin}\n"


def test_concurrent_processes_can_fill_one_cache(start_parent):
    processes = [start_parent("compile_same_signature"), start_parent("compile_other_signature")]
    assert [wait_for_output(process).split()[0] for process in processes] == ["3.0", "3.0"]
    assert wait_for_output(start_parent("block_with_open_pipe")) == "3.0 loaded\n"


@requires_two_cpus
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_precompile_subprocess_exits_with_parent(start_parent, tmp_path, stop_signal):
    os.mkfifo(tmp_path / "pipe")
    pipe_descriptor = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)

    def read_pipe():
        readable_descriptors, _, _ = select.select([pipe_descriptor], [], [], 30)
        assert readable_descriptors
        return os.read(pipe_descriptor, 100)

    parent = start_parent("block_with_open_pipe")
    assert read_pipe() == b"started\n"
    parent.send_signal(stop_signal)
    parent.communicate(timeout=30)
    # End of file means that the subprocess, the only writer, has exited.
    assert read_pipe() == b""
    os.close(pipe_descriptor)


def test_search_precompilation_uses_same_signatures_as_search():
    process = subprocess.run([sys.executable, "-c", SEARCH_PROGRAM], capture_output=True, text=True, check=True)
    counts_after_search, counts_after_precompilation = process.stdout.splitlines()
    assert counts_after_search == counts_after_precompilation


@pytest.mark.parametrize(("step_name", "module"), [("motifs", extension), ("dnds", interval_shuffle)])
def test_demo_precompilation_caches_every_kernel_that_waits_for_it(tmp_path, step_name, module):
    _precompile_step(step_name, str(tmp_path))
    assert {get_kernel_cache(kernel).is_empty() for kernel in list_module_kernels(module)} == {False}

"""What a process's surroundings set, and how it starts and ends."""

import os
import subprocess
import sys

import pytest


def output_of(program, **variables):
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("OMP_")}
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=inherited | variables,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


THREADS = """
import os, tilewright as tw
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(tw.get_num_threads(), tw.plan("exp", tw.Spec((1 << 24,), "float32")).cores)
tw.set_num_threads(7)
print(tw.get_num_threads())
"""


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, 1),
        ({"OMP_NUM_THREADS": "3"}, 3),
        ({"OMP_NUM_THREADS": "3,2"}, 3),
        ({"OMP_NUM_THREADS": "5", "OMP_THREAD_LIMIT": "2"}, 2),
        ({"OMP_NUM_THREADS": ""}, 1),
    ],
)
def test_the_default_thread_count(variables, threads):
    assert output_of(THREADS, **variables) == f"{threads} {threads}\n7"


def test_one_thread_means_no_helpers():
    program = """
import os, numpy as np, tilewright as tw
tw.exp(np.zeros(1 << 22, np.float32))
print(tw.get_num_threads(), len(os.listdir("/proc/self/task")))
"""
    assert output_of(program, OMP_NUM_THREADS="1") == "1 1"


LEAVING = """
import sys, threading, time, numpy as np, tilewright as tw
small, large = np.ones((2, 8), np.float32), np.ones((64, 100_000), np.float32)
{convert}
calls = [
    lambda: tw.softmax(small),
    lambda: tw.softmax(large),
    lambda: tw.var(large),
    lambda: tw.compare(small, small),
    lambda: tw.plan("softmax", small),
]
def loop(call, started):
    while True:
        call()
        started.set()
for call in calls:
    started = threading.Event()
    threading.Thread(target=loop, args=(call, started), daemon=True).start()
    started.wait()

class Slow:  # Gives the threads time to ask for the GIL while the interpreter is finalizing.
    def __del__(self, sleep=time.sleep):
        sleep(0.2)
sys.modules["slow"] = Slow()
print("done")
"""


def test_leaving_while_calls_on_arrays_run():
    assert output_of(LEAVING.format(convert="")) == "done"


def test_leaving_while_calls_on_tensors_run(device):
    convert = (
        f"import torch; small, large = (torch.tensor(x).to('{device}') for x in (small, large))"
    )
    assert output_of(LEAVING.format(convert=convert)) == "done"

"""Programs that are awkward to count or to end. The argument names one."""

import contextlib
import gc
import os
import pickle
import queue
import resource
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
from torch import nn

X = torch.ones(1, 4)


def trainer(layers=1):
    model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(layers)])
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def step(micro_batches=1):
        for _ in range(micro_batches):
            model(X).sum().backward()
        optimizer.step()

    return step


def accumulate():
    step = trainer(layers=8)
    for _ in range(4):
        step(micro_batches=32)


def endless_step(last_step_s, pause_s):
    """The third step is counted, and has five parts of 450,000 operators in no module."""
    model = nn.Linear(4, 4).eval()
    with torch.no_grad():
        model(X)
        model(X)
        time.sleep(last_step_s)
        model(X)
        before_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for part in range(5):
            time.sleep(pause_s * (part == 1))
            for _ in range(150_000):
                X.t()
        print("grown_mb", (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before_kb) >> 10)


def overdue_step():
    endless_step(last_step_s=0, pause_s=3)


def endless_after_slow_step():
    endless_step(last_step_s=4, pause_s=0)


def serve_on_a_thread():
    """Warms up on the main thread. After 8 requests no more come."""
    model, requests = nn.Linear(4, 4).eval(), queue.Queue()
    answer = torch.no_grad()(model)
    for _ in range(3):
        answer(X)
    threading.Thread(target=lambda: list(map(answer, iter(requests.get, None)))).start()
    try:
        for _ in range(8):
            requests.put(X)
        time.sleep(600)
    finally:
        requests.put(None)
        Path("finally").touch()


def warm_up_and_train():
    fused = torch.compile(lambda x: x.sin().cos(), backend="eager")
    for size in ((4,), (4, 4), (4, 4, 4), (4, 4, 4, 4)):
        for _ in range(5):
            fused(torch.ones(size))
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(1000):
        fused(model(torch.ones(4))).sum().backward()
        optimizer.step()


def infer_without_modules():
    layer = torch.compile(lambda x: x @ X.T, backend="eager")
    for _ in range(15):
        layer(X)


def embed_and_train():
    frozen = nn.Linear(4, 4).eval().requires_grad_(False)
    for _ in range(20):
        frozen(X)
    step = trainer()
    for _ in range(10_000):
        step()


def timeouts():
    def expire(*_):
        raise TimeoutError

    gc.set_threshold(700)  # Python's own, so that some timeouts come in a collection
    step, caught = trainer(layers=4), 0
    step()
    signal.signal(signal.SIGALRM, expire)
    for attempt in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.001 + attempt * 1e-5)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                step()
            time.sleep(0.1)
        except TimeoutError:
            caught += 1
            torch.set_grad_enabled(True)  # An optimizer that is interrupted may leave it off.
    print("caught", caught)
    with torch.no_grad():
        nn.Conv1d(1, 1, 1).eval()(X)


def pickled_optimizer():
    import cloudpickle

    class Mine(torch.optim.SGD):
        def step(self):
            return "stepped"

    Mine(nn.Linear(4, 4).parameters(), 0.1)
    pickled = cloudpickle.dumps(Mine)
    assert pickle.loads(pickled) is Mine
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer)([__import__('torch').ones(1)])"
    subprocess.run([sys.executable, "-I", "-c", f"{code}.step())"], input=pickled, check=True)


def catch_everything():
    step = trainer()
    for _ in range(10_000):
        with contextlib.suppress(BaseException):
            step()
    Path("saved").touch()


def save_through_a_shell():
    step = trainer()
    for number in range(10_000):
        step()
        if number == 4:
            subprocess.Popen("for i in 1 2 3; do echo $i; sleep 2; done > saved", shell=True)


def stuck_on_a_peer():
    """Only rank 1 has a barrier in its clean-up, and rank 0 has a thread that never ends."""
    torch.distributed.init_process_group("gloo")
    step, rank = trainer(), os.environ["RANK"]
    log = Path(f"log{rank}").open("w")  # noqa: SIM115
    if rank == "0":
        threading.Thread(target=queue.Queue().get).start()
    try:
        while True:
            step()
            torch.distributed.all_reduce(X.clone())
            print("step", file=log)
    finally:
        if rank == "1":
            torch.distributed.barrier()


def shorter_shard():
    """Rank 1 runs out of work, and its barrier fails when rank 0 goes. Its clean-up is slow."""
    torch.distributed.init_process_group("gloo")
    model, rank = nn.Linear(4, 4).eval(), os.environ["RANK"]
    try:
        for _ in range(2 if rank == "1" else 100_000):
            model(X), time.sleep(0.01)
        torch.distributed.barrier(async_op=True).wait()
    finally:
        time.sleep(2 * int(rank))
        Path(f"finally{rank}").touch()


def worker(index):
    step = trainer()
    Path(f"stepping{index}").touch()
    try:
        while True:
            step()
            time.sleep(0.01)
    finally:
        time.sleep(index)
        Path(f"finally{index}").touch()


def spawn():
    nn.Linear(4, 4)(X)  # No worker must wait for the parent to take more steps.
    try:
        torch.multiprocessing.start_processes(worker, nprocs=2, start_method="spawn")
        Path("uploaded").touch()
    finally:
        Path("finally").touch()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()

"""Workers that fail, die or are stopped hang nothing and leave nothing."""

import _thread
import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection

import psutil
import pytest

from tracefold.core.parallel import map_with_progress
from tracefold.core.signals import Stopped, stopping_on

pytestmark = pytest.mark.timeout(60)

BUSY = """
import os, pathlib, signal, sys, time
from tracefold.core.parallel import map_with_progress
from tracefold.core.signals import stopping_cleanly

def work(number):
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, missed := [signal.SIGTERM] * int(sys.argv[1]))
        os.write(1, b"%d\\n" % os.getpid())
        if missed:  # as when it comes just before a blocking call
            signal.sigwait(missed)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, missed)
        time.sleep(600)
    finally:
        pathlib.Path(f"cleaned{number}").touch()

with stopping_cleanly():
    map_with_progress(work, range(5), 2, "")
"""


def test_a_worker_that_dies_halfway_through_its_result_costs_only_that_item():
    def half_a_message(pipe, content):
        os.write(pipe.fileno(), (10**6).to_bytes(4, "big") + b"half")
        os.kill(os.getpid(), signal.SIGKILL)

    def work(number):
        if number % 3 == 1:
            Connection._send_bytes = half_a_message
        return number

    done = map_with_progress(work, range(7), 2, "", if_killed=lambda number: -number)
    assert done == [0, -1, 2, 3, -4, 5, 6]


def test_the_first_items_error_is_raised_and_a_deaf_worker_is_ended(tmp_path):
    def work(number):
        if number:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            (tmp_path / str(os.getpid())).touch()
            time.sleep(600)
        while not any(tmp_path.iterdir()):
            time.sleep(0.01)
        raise KeyError(number)

    with pytest.raises(KeyError, match="0"):
        map_with_progress(work, range(2), 2, "")
    assert not psutil.pid_exists(int(next(tmp_path.iterdir()).name))


def test_the_parent_heeds_a_signal_that_did_not_break_its_wait():
    """`interrupt_main` marks a signal as come, and wakes nothing."""
    later = threading.Timer(0.2, _thread.interrupt_main, [signal.SIGUSR1])
    with pytest.raises(Stopped), stopping_on([signal.SIGUSR1]):
        map_with_progress(time.sleep, [600, 600], 2, "", meanwhile=[later.start])


def test_a_result_that_cannot_be_sent_is_an_error():
    with pytest.raises(TypeError, match="pickle"):
        map_with_progress(lambda _: threading.Lock(), range(2), 2, "")


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.killpg, signal.SIGINT, 130),  # Ctrl-C
        (os.killpg, signal.SIGTERM, 143),  # scancel
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGKILL, -9),
    ],
)
@pytest.mark.parametrize("misses", "01")
def test_workers_clean_up_and_end_with_their_parent(send, number, status, misses, tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", BUSY, misses],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as parent:
        assert len({parent.stdout.readline(), parent.stdout.readline()}) == 2
        send(parent.pid, number)
        assert parent.stdout.read() == b""  # It ends once no process is left to write to it.
    assert parent.returncode == status
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cleaned0", "cleaned1"]

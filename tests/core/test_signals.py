"""A signal stops a command wherever Python is just then."""

import signal
import threading
import time

import pytest

from tracefold.core.signals import Stopped, stopping_on

SIGNALLING = """
import signal

class Signals:
    def {}(self, *_):
        signal.raise_signal(signal.SIGUSR1)

class Owner:
    attribute = Signals()

del Owner.attribute
"""


@pytest.mark.parametrize("once", [False, True])
@pytest.mark.parametrize("where", ["a finalizer", "an import"])
def test_a_signal_is_neither_lost_nor_taken_for_an_error(where, once, tmp_path, monkeypatch):
    """Python drops an exception in `__del__`, and 3.11 wraps one in `__set_name__`."""
    (tmp_path / f"signalling{once}.py").write_text(SIGNALLING.format("__set_name__"))
    monkeypatch.syspath_prepend(tmp_path)
    code = f"import signalling{once}" if where == "an import" else SIGNALLING.format("__del__")
    with pytest.raises(Stopped) as raised, stopping_on([signal.SIGUSR1], once):
        exec(code, {})
        time.sleep(60)
    assert raised.value.code == 128 + signal.SIGUSR1


def test_a_second_signal_does_not_cut_a_workers_cleaning_short():
    cleaned = []
    with pytest.raises(Stopped), stopping_on([signal.SIGUSR1], once=True):
        try:
            signal.raise_signal(signal.SIGUSR1)
        finally:
            signal.raise_signal(signal.SIGUSR1)
            cleaned.append(True)
    assert cleaned


def test_a_stop_between_a_locks_release_and_its_wait_is_no_error():
    lock = threading.RLock()
    with pytest.raises(Stopped), stopping_on([signal.SIGUSR1]), lock:
        lock.release()  # as in Condition.wait
        signal.raise_signal(signal.SIGUSR1)

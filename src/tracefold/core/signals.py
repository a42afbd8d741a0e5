"""Turning a request to stop into an exception, so that what is half done is cleaned up."""

import signal
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
AGAIN_AFTER_S = 0.02


class Stopped(SystemExit):
    """Its code is the shell's for that signal. No `except Exception` catches it."""


@contextmanager
def stopping_cleanly() -> Iterator[None]:
    """A signal that is ignored, as under nohup, or that has another handler, stays as it is."""
    unhandled = (signal.SIG_DFL, signal.default_int_handler)
    heeded = [number for number in STOP_SIGNALS if signal.getsignal(number) in unhandled]
    with stopping_on(heeded if threading.current_thread() is threading.main_thread() else ()):
        yield


@contextmanager
def stopping_on(numbers: Iterable[int], once: bool = False) -> Iterator[None]:
    """With `once`, a second signal does not cut the cleaning short.

    An import may turn an exception into another, and a finalizer drops it. A signal that comes
    during either is sent again. An error that the stop causes, as in a lock, is dropped.
    """
    outer_imports, report_dropped, is_stopping = _import_depth(), sys.unraisablehook, False

    def stop(number: int, _: object) -> None:
        nonlocal is_stopping
        if _import_depth() > outer_imports:
            _send_again(number)
        elif not is_stopping:
            is_stopping = once
            raise Stopped(128 + number)

    def on_dropped(dropped: Any) -> None:
        nonlocal is_stopping
        if isinstance(dropped.exc_value, Stopped):
            is_stopping = False
            _send_again(dropped.exc_value.args[0] - 128)
        else:
            report_dropped(dropped)

    sys.unraisablehook = on_dropped
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__context__, Stopped):
            raise error.__context__ from None
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        sys.unraisablehook = report_dropped


def _import_depth() -> int:
    frames = traceback.walk_stack(sys._getframe())
    return sum(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in frames)


def _send_again(number: int) -> None:
    to_main_thread = threading.main_thread().ident, number
    timer = threading.Timer(AGAIN_AFTER_S, signal.pthread_kill, to_main_thread)
    timer.daemon = True
    timer.start()

"""A process that measures cases, and is replaced when one of them breaks it.

An illegal memory access leaves a CUDA context unusable, and a bad tile can crash the compiler or
hang. In a single process, one such case would end the sweep or fail every case after it.
"""

import importlib
import multiprocessing
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from gpu_sweep.request import Case, Refusal, Request, Row, WrongResult, first_line

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_OUT_OF_RESOURCES = ("OutOfResources", "OutOfMemoryError", "MemoryError")


class Worker:
    setup: dict[str, Any]
    cases: list[Case]
    sources: dict[str, str]

    def __init__(self, request: Request, folder: Path | None) -> None:
        self._request, self._folder = request, folder
        self._start()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, self._request, self._folder))
        self._process.start()
        far_end.close()
        try:
            answer = self._pipe.recv()
        except EOFError:
            raise Refusal(f"the benchmark could not start: {self._cause_of_death()}") from None
        except KeyboardInterrupt:
            self.stop()
            raise
        if isinstance(answer, Refusal):
            self.stop()
            raise answer
        self.setup, self.cases, self.sources = answer

    def measure(self, case: Case) -> Row:
        if not self._process.is_alive():
            self._start()
        limit_s = self._request.case_timeout_s
        try:
            self._pipe.send(case)
            if not self._pipe.poll(limit_s):
                self.stop()
                message = f"no result after {limit_s:g} s: raise case_timeout_s to wait longer"
                return {"status": "timeout", "message": message, "timeout_s": limit_s}
            row, self.sources, usable = self._pipe.recv()
        except (EOFError, ConnectionError):
            return {"status": "failed", "message": self._cause_of_death()}
        if not usable:
            self.stop()
        return row

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _cause_of_death(self) -> str:
        self._process.join()
        code = self._process.exitcode or 0
        if -code in _STOP_SIGNALS:
            # A time limit or a cancelled job is no fault of the case.
            raise KeyboardInterrupt
        if code < 0:
            return f"the process was killed by {signal.Signals(-code).name}"
        return f"the process exited with status {code}"


def _serve(pipe: Any, request: Request, folder: Path | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        kind = importlib.import_module(f"gpu_sweep.kinds.{request.kind}")
        benchmark = kind.Benchmark(request, folder)
        pipe.send((benchmark.setup, benchmark.cases(), benchmark.sources()))
    except ModuleNotFoundError as error:
        pipe.send(Refusal(f"{sys.executable} has no {error.name}: use a Python that has it"))
        return
    except Refusal as refusal:
        pipe.send(refusal)
        return
    while True:
        try:
            case = pipe.recv()
        except EOFError:
            return
        row = _attempt(benchmark, case)
        usable = row["status"] == "ok" or benchmark.device.recover()
        sys.stdout.flush()
        pipe.send((row, benchmark.sources(), usable))


def _attempt(benchmark: Any, case: Case) -> Row:
    try:
        return {"status": "ok", "message": "", **benchmark.measure(case)}
    except WrongResult as error:
        return {"status": "wrong", "message": str(error)}
    except Exception as error:
        if type(error).__name__ in _OUT_OF_RESOURCES:
            return {"status": "out_of_resources", "message": first_line(error)}
        if benchmark.runs_user_code:
            traceback.print_exc()
        return {"status": "failed", "message": first_line(error)}

"""Marks the line of the program's own code that runs, in the step that is counted and not timed.

tracefold line <file>(<line>): <function>    holds until the next, on its thread
"""

from __future__ import annotations

import os
import re
import sys
import sysconfig
import threading
from collections import Counter
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from tracefold_auto.nvtx import Nvtx

LINE, CACHE_VARIABLE = "tracefold line ", "TORCHINDUCTOR_CACHE_DIR"
# A tight loop launches nothing. Past this many lines, a function counts as the line that calls it.
MOST_PER_FUNCTION, MOST_LINES = 20_000, 200_000
MOST_EVENTS = 3_000_000  # calls of any function too, at about 1 µs each
STANDARD, TORCH = sysconfig.get_path("stdlib"), f"{torch.__path__[0]}/"
LIBRARIES = STANDARD, f"{Path(TORCH).parent}/", str(Path(__file__).parent), "<"
START_FOLDER = os.path.realpath(os.curdir)

set_eval_frame = torch._C._dynamo.eval_frame.set_eval_frame


@lru_cache(maxsize=None)  # noqa: UP033 (for Python 3.8)
def is_own_file(file: str) -> bool:
    """An installed package counts if it is the program, as in `python -m torchtitan.train`."""
    main = getattr(sys.modules.get("__main__"), "__package__", None) or ""
    if (package := main.partition(".")[0]) not in ("", "torch") and f"-packages/{package}/" in file:
        return True
    generated = os.environ.get(CACHE_VARIABLE, "<").rstrip("/") + "/"
    return not (file.startswith((*LIBRARIES, generated)) or "-packages/" in file)


@lru_cache(maxsize=65536)
def line_text(file: str, line: object, function: str) -> str:
    """As the PyTorch profiler writes it."""
    folder = START_FOLDER + os.sep
    shown = file[len(folder) :] if file.startswith(folder) else file
    shown = shown.rpartition("-packages/")[2]
    function = re.sub(r"^torch_dynamo_resume_in_(.*)_at_\d+$", r"\1", function)
    return f"{shown}({line}): {function}".encode(errors="replace").decode()


class Lines:
    def __init__(self, nvtx: Nvtx) -> None:
        self.nvtx, self.is_on, self.thread = nvtx, False, 0
        self.seen: Counter[int] = Counter()
        self.marks = self.events = 0
        self.last = ""

    def begin(self) -> None:
        """A debugger or a coverage tool keeps its place."""
        if sys.gettrace() is None:
            self.is_on, self.thread, self.marks, self.last = True, threading.get_ident(), 0, ""
            self.seen.clear()
            self.events = 0
            frame: FrameType | None = sys._getframe()
            self._mark_from(frame)
            while frame:
                if is_own_file(frame.f_code.co_filename):
                    frame.f_trace = self.trace
                frame = frame.f_back
            sys.settrace(self.trace)

    def end(self) -> None:
        if self.is_on:
            self.is_on = False
            self.nvtx.mark(LINE)
            if sys.gettrace() == self.trace:
                sys.settrace(None)

    def stand_in(self, text: str) -> None:
        """For compiled code, which knows its lines. Without one, the line that runs holds again."""
        is_traced = threading.get_ident() == self.thread
        self.nvtx.mark(LINE + (text or self.last * is_traced))

    def trace(self, frame: FrameType, event: str, _argument: object) -> Any:
        compiler = set_eval_frame(None)  # Or torch.compile would compile what this calls.
        try:
            code, self.events = frame.f_code, self.events + 1
            if self.events > MOST_EVENTS:
                self.end()
            if not self.is_on or not is_own_file(code.co_filename) or self._is_spent(code):
                frame.f_trace = None
                return None
            if event == "return":
                self._mark_from(frame.f_back)
            elif event == "line":
                self.seen[id(code)] += 1
                self.marks += 1
                self._mark_from(frame)
            return self.trace
        except RecursionError:
            return None
        finally:
            set_eval_frame(compiler)

    def _is_spent(self, code: CodeType) -> bool:
        return self.seen[id(code)] > MOST_PER_FUNCTION or self.marks > MOST_LINES

    def _mark_from(self, frame: FrameType | None) -> None:
        while frame and (not is_own_file(frame.f_code.co_filename) or self._is_spent(frame.f_code)):
            frame = frame.f_back
        text = (
            line_text(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
            if frame
            else ""
        )
        if text != self.last:
            self.last = text
            self.nvtx.mark(LINE + text)

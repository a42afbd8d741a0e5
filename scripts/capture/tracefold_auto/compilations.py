"""Writes torch.compile's graph breaks and recompilations into the trace.

tracefold compilation {json}    a mark for each. rank/compilations.py reads them
"""

from __future__ import annotations

import json
import re
import sys
from typing import Any

from tracefold_auto.lines import STANDARD, TORCH, is_own_file, line_text
from tracefold_auto.nvtx import Nvtx

COMPILATION, CALL = "tracefold compilation ", "tracefold compiled call"
MOST_KEPT, REASON_WIDTH = 500, 160


class Compilations:
    def __init__(self, nvtx: Nvtx) -> None:
        self.nvtx = nvtx
        self.unwritten: list[dict[str, Any]] = []
        self.breaks: set[str] = set()
        self.last: object = None

    @property
    def has_breaks(self) -> bool:
        return bool(self.breaks)

    def look(self, step: int, is_traced: bool) -> bool:
        """Whether the last call has compiled. Dynamo logs its last few dozen compilations."""
        dynamo = sys.modules["torch._dynamo.utils"]
        log = dynamo._compilation_metrics
        if not log or log[-1] is self.last:
            return False
        entries = list(log)
        seen = [at + 1 for at, entry in enumerate(entries) if entry is self.last]
        self.last = entries[-1]
        for found in dynamo.graph_break_reasons:
            frames = [(each.filename, each.lineno, each.name) for each in found.user_stack]
            # The user can do nothing about those of torch itself, as in DDP.
            frames = [each for each in frames if not _is_torchs(each[0])]
            own = [each for each in frames if is_own_file(each[0])] or frames
            if own:
                self._add_break(line_text(*own[-1]), found.reason)
        for entry in entries[max(seen, default=0) :]:
            if not getattr(entry, "co_filename", None):  # a backward graph's, or a recording's
                continue
            line = line_text(entry.co_filename, entry.co_firstlineno, entry.co_name)
            if entry.cache_size:
                reason = _short(getattr(entry, "recompile_reason", None) or "")
                facts = {"seconds": entry.entire_frame_compile_time_s or 0, "step": step}
                facts.update(is_traced=is_traced, gave_up="Limit" in str(entry.fail_type))
                self._add(kind="recompilation", line=line, reason=reason, **facts)
        return True

    def write(self) -> None:
        unwritten, self.unwritten = self.unwritten, []
        for facts in unwritten:
            self.nvtx.mark(COMPILATION + json.dumps(facts))

    def _add_break(self, line: str, reason: str) -> None:
        if line not in self.breaks:
            self.breaks.add(line)
            self._add(kind="break", line=line, reason=_short(reason))

    def _add(self, **facts: Any) -> None:
        if len(self.unwritten) < MOST_KEPT:
            self.unwritten.append(facts)


def _is_torchs(file: str) -> bool:
    return file.startswith(TORCH) or (file.startswith(STANDARD) and "-packages/" not in file)


def _short(reason: str) -> str:
    """Without the number of the compilation, and the hints."""
    first = re.sub(r"^\d+/\d+: ", "", str(reason).strip()).partition("\n")[0]
    if first.startswith("generic_jump"):
        return "a branch on a tensor's value"
    return first.partition("  #")[0].strip()[:REASON_WIDTH]

"""Walk a benchmark's cases, measuring those that the store does not have yet."""

import functools
import signal
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gpu_sweep.request import Refusal, Request, Row
from gpu_sweep.store import Store, file_digest, row_key
from gpu_sweep.worker import Worker

BAD_INPUT = 2
INTERRUPTED = 130


class Sweep:
    """Without a folder nothing is kept. `measured` and `reused` count the rows so far."""

    def __init__(self, request: Request, folder: Path | None) -> None:
        self._request, self._folder = request, folder
        self._store = Store(folder) if folder else None
        self._digest = functools.cache(file_digest)
        self._inputs = {path: self._digest(path) for path in request.inputs}
        self._worker = Worker(request, folder)
        self.setup = self._worker.setup
        self.cases = self._worker.cases
        self.measured = self.reused = 0

    def __enter__(self) -> "Sweep":
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.stop()

    def rows(self) -> Iterator[Row]:
        """A row per case, in the cases' order."""
        request = self._request
        # The setup names the GPU model and the libraries, so rows from elsewhere never match.
        method = (request.kind, self.setup, float(request.warmup_ms), float(request.rep_ms))
        for case in self.cases:
            if "skip" in case:
                yield {"case": case, "status": "skipped", "message": case["skip"]}
                continue
            key = row_key(method, request.environment, sorted(request.inputs), case)
            stored = self._store.newest_first(key) if self._store else []
            if row := next(filter(self._still_holds, stored), None):
                self.reused += 1
                yield row
                continue
            row = {"case": case, **self._worker.measure(case)}
            row["measured_at"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            row["sources"] = {**self._inputs, **self._worker.sources}
            if self._store:
                self._store.append(key, {**row, "setup": self.setup})
            self.measured += 1
            yield row

    def _still_holds(self, row: Row) -> bool:
        if self._request.again or (row["status"] != "ok" and self._request.retry_failed):
            return False
        if row["status"] == "timeout" and row["timeout_s"] < self._request.case_timeout_s:
            return False
        if "file" in row and not (self._folder and (self._folder / row["file"]).exists()):
            return False
        # A module that a library generated in a temporary folder is gone by now.
        return all(self._digest(path) in (digest, None) for path, digest in row["sources"].items())


def exit_status(program: Callable[[], None]) -> int:
    """Run a script's body. A scheduler's SIGTERM ends it as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        program()
    except (Refusal, OSError) as error:
        print(f"tracefold: error: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("Interrupted. The finished rows are kept.", file=sys.stderr)
        return INTERRUPTED
    return 0

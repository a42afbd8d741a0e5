"""Runs the workflow for `tracefold profile`, and shows the program in place of Snakemake's log."""

import codecs
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tracefold.capture import store
from tracefold.capture.plan import PlannedCapture
from tracefold.core.errors import InputError
from tracefold.core.files import write_text
from tracefold.core.signals import STOP_SIGNALS
from tracefold.core.stamps import stamp
from tracefold.results.outputs import PAGE
from tracefold.traces.receipt import FILE_NAME

POLL_S = 0.05
LOGS = Path("logs")
SNAKEMAKE_LOG = LOGS / "snakemake.log"
ERROR = "tracefold: error: "
WORTH_SHOWING = re.compile(r"(?m)^(?:tracefold: warning: |Waiting for (?:GPUs|another)).*\n")
TAIL_LINES = 20


class Tail:
    """What a file gains. It may come late, and is followed through renames."""

    def __init__(self, folder: Path, pattern: str) -> None:
        self.folder, self.pattern = folder, pattern
        self.earlier = {(path, stamp(path)) for path in folder.glob(pattern)}
        self.file: BinaryIO | None = None
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def news(self) -> str:
        if not self.file:
            with suppress(OSError, StopIteration):
                paths = self.folder.glob(self.pattern)
                self.file = next(p for p in paths if (p, stamp(p)) not in self.earlier).open("rb")
        return self.decoder.decode(self.file.read()) if self.file else ""


class WatchedRun:
    def __init__(self, capture: PlannedCapture, folder: Path, is_forced: bool) -> None:
        """It works in the workflow's directory, which the user knows as `folder`."""
        self.capture, self.folder = capture, folder
        self.is_due = is_forced or not store.is_current(capture)
        self.logs_before = {path: stamp(path) for path in LOGS.rglob("*.log")}
        self.receipt_before = stamp(capture.folder / FILE_NAME)
        self.program = Tail(capture.folder.parent, f".{capture.folder.name}.attempt-*/rank0.log")
        self.trials = Tail(LOGS / "trials" / capture.variant, f"{capture.folder.name}.log")
        self.is_trying = True
        self.snakemake = Tail(LOGS, SNAKEMAKE_LOG.name)

    def run(self, command: list[str], variables: dict[str, str]) -> int:
        if self.is_due:
            steps = self.capture.keys.steps
            which = f"steps {steps.skip + 1} to {steps.skip + steps.take}" if steps else "it all"
            _say(f"starting the program, to trace {which}. It writes its files as in any run.")
        else:
            _say("the command and its code are as they were, so the capture is kept (see --force).")
        write_text(SNAKEMAKE_LOG, "")
        with SNAKEMAKE_LOG.open("a") as log:
            # In a session of its own, or a second Ctrl-C could cut short its cancelling of jobs.
            process = subprocess.Popen(
                command,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            while process.poll() is None:
                time.sleep(POLL_S)
                self._show()
        finally:
            if process.poll() is None:
                for number in STOP_SIGNALS:
                    signal.signal(number, signal.SIG_IGN)
                process.terminate()
                process.wait()
        return process.returncode

    def failure(self) -> InputError:
        """The jobs' own messages, with paths that lead somewhere from where the user is."""
        logs = [p for p in sorted(LOGS.rglob("*.log")) if stamp(p) != self.logs_before.get(p)]
        texts = {path: path.read_text(errors="replace").strip() for path in logs}
        whole = texts.pop(SNAKEMAKE_LOG, "")
        causes = [text.partition(ERROR)[2] for text in texts.values() if ERROR in text]
        if not self.has_capture:
            causes = [text for path, text in texts.items() if path.is_relative_to(LOGS / "capture")]
        last = whole.rpartition(ERROR)[2] if ERROR in whole else whole
        cause = "\n".join(dict.fromkeys(causes) or last.splitlines()[-TAIL_LINES:])
        cause = re.sub(r"(?<![\w/])(?=(captures|logs)/)", lambda _: f"{self.folder}/", cause)
        return InputError(f"{cause}\nThe workflow's log is {self.folder / SNAKEMAKE_LOG}.")

    def is_up_to_date(self, page: Path) -> bool:
        """After a failure. Snakemake removes the outputs of a job that fails."""
        if not (self.has_capture and page.exists()):
            return False
        made = [self.capture.folder / FILE_NAME]
        made += (
            self.capture.folder.parent.glob("*.trials/receipt.json") if page.name != PAGE else ()
        )
        return all(page.stat().st_mtime >= path.stat().st_mtime for path in made)

    @property
    def has_capture(self) -> bool:
        return not self.is_due or stamp(self.capture.folder / FILE_NAME) != self.receipt_before

    def _show(self) -> None:
        warnings = WORTH_SHOWING.findall(self.snakemake.news())
        print(self.program.news(), *warnings, sep="", end="", file=sys.stderr, flush=True)
        if self.is_due and self.has_capture:
            self.is_due = False
            _say("the program has ended. Analysing its trace.")
        if self.is_trying:  # Its error is told at the end.
            told, error, _ = self.trials.news().partition(ERROR)
            print(told, end="", file=sys.stderr, flush=True)
            self.is_trying = not error


def _say(text: str) -> None:
    print(f"tracefold: {text}", file=sys.stderr, flush=True)

"""What a results folder keeps of its traces. It can be deleted at any time."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import Timeout

from tracefold.core.errors import InputError
from tracefold.core.files import SCRATCH_PREFIX
from tracefold.core.locks import file_lock, patience_s
from tracefold.core.memo import read_memo, recall, remember
from tracefold.core.stamps import digest, export_version, short_hash, stamp


@dataclass(frozen=True)
class Cache:
    results: Path
    nsys: Path | None = None

    @property
    def folder(self) -> Path:
        return self.results / ".tracefold"

    def of(self, trace: Path) -> Path:
        # A name's limit is in bytes.
        name = os.fsencode(trace.name)[:80].decode(errors="ignore")
        # Relative, so that it holds when the project is moved.
        return self.folder / f"traces/{name}-{short_hash(os.path.relpath(trace, self.results))}"

    def export(self, content: str) -> Path:
        """By content alone, so that it serves a report that has been moved or renamed."""
        return self.folder / "exports" / f"{content}-{export_version()}.columns"

    def contents(self) -> set[str]:
        """Those of the traces that it has seen."""
        return {memo.value for memo in map(read_memo, self.folder.glob("traces/*/content")) if memo}

    def forget_analysis(self, trace: Path) -> None:
        """In a folder here, a killed tracefold 0.1 may have left a raw export."""
        for outdated in [each for each in self.of(trace).iterdir() if each.name != "content"]:
            if outdated.is_dir():
                shutil.rmtree(outdated, ignore_errors=True)
            elif not outdated.name.startswith(SCRATCH_PREFIX):  # another job's, of `content`
                outdated.unlink(missing_ok=True)

    def drop_unused_exports(self) -> None:
        if stored := set(self.folder.glob("exports/*")):
            for unused in stored - set(map(self.export, self.contents())):
                unused.unlink(missing_ok=True)

    def keep_only(self, traces: Iterable[Path]) -> None:
        """Drop what was kept of other traces, and what a killed run left half written."""
        for folder in set(self.folder.glob("traces/*")) - set(map(self.of, traces)):
            shutil.rmtree(folder)
        for scratch in self.results.glob(f"{SCRATCH_PREFIX}*"):
            scratch.unlink()
        self.drop_unused_exports()


def content_id(trace: Path, cache: Cache) -> str:
    """A hash of the trace, which is read again only when the file may have changed."""
    now, path = str(stamp(trace)), cache.of(trace) / "content"
    if memo := recall(path, now):
        return str(memo.value)
    try:
        content = digest(trace)
    except OSError as error:
        raise InputError(f"{trace}: {error.strerror}.") from error
    remember(path, now, content)
    return content


@contextmanager
def exclusive(cache: Cache) -> Iterator[None]:
    """Keep two runs from writing one results folder."""
    cache.folder.mkdir(parents=True, exist_ok=True)
    lock = file_lock(cache.folder / "lock")
    try:
        with lock.acquire(timeout=patience_s(lock)):
            yield
    except Timeout as error:
        raise InputError(
            f"{cache.results}: another tracefold is writing here. Wait for it, or use another "
            "folder."
        ) from error

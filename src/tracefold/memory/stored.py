"""What a capture's processes record of their memory: `memory/rank<rank>.<pid>.gz`."""

import gzip
import re
import zlib
from collections import defaultdict
from pathlib import Path

import msgspec

from tracefold.core.errors import InputError
from tracefold.core.versioned import refuse_newer

FOLDER, FORMAT = "memory", 1
GRAPH = "graph"  # the label of a CUDA graph's recording
Layers = tuple[str, ...]


class RecordedStep(msgspec.Struct, frozen=True):
    """A moment is a position among its allocations and frees, or -1 for none of them."""

    label: str
    moments: int
    blocks: msgspec.Raw  # each as its size, when it is made and freed, its stream and its owner
    owners: list[tuple[str, Layers]]  # a kind, and whose it is
    ranges: list[tuple[str, int, int, bool]]  # a name, first moment, end, and is a call
    weights: list[tuple[int, int, bool, int]]  # elements, bytes of each, is trained, how many
    requested_bytes: int  # at its peak
    # These are as it ends.
    rounding_bytes: int
    reserved_bytes: int
    free_bytes: int
    total_bytes: int
    cap_bytes: int
    is_expandable: bool
    is_cut: bool  # it has only its last moments
    is_first: bool = False
    batch: int | None = None
    input_bytes: int = 0
    autocast: bool = False
    # Where it ends in a request that failed.
    request_bytes: int | None = None
    failed_in: Layers = ()

    @property
    def limit_bytes(self) -> int:
        """The most that PyTorch could reserve."""
        return min(self.cap_bytes, self.reserved_bytes + self.free_bytes)


class RecordedMemory(msgspec.Struct, frozen=True):
    """A high-water mark is the allocator's, in bytes as allocated and as requested."""

    format: int
    steps: dict[str, RecordedStep]  # by label
    higher: dict[str, tuple[int, int]]  # marks set by such steps that were not recorded
    high_water: tuple[int, int] | None = None
    failure: RecordedStep | None = None
    why_unknown: str = ""


def files_by_rank(capture: Path) -> dict[int, list[Path]]:
    files = defaultdict(list)
    for path in sorted((capture / FOLDER).glob("rank*.gz")):
        if found := re.fullmatch(r"rank(\d+)\.\d+\.gz", path.name):
            files[int(found[1])].append(path)
    return dict(sorted(files.items()))


def read_recorded(path: Path) -> RecordedMemory:
    try:
        text = gzip.decompress(path.read_bytes())
        refuse_newer(path, msgspec.json.decode(text, type=_MemoryHeader).format, FORMAT)
        return msgspec.json.decode(text, type=RecordedMemory)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise InputError(f"{path}: damaged ({error}). Copy or capture it again.") from error


class _MemoryHeader(msgspec.Struct):
    format: int

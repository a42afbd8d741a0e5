"""The JSON of a PyTorch profiler trace, as it is written."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, NoReturn

import msgspec
import pyarrow as pa
from isal import igzip, igzip_lib

from tracefold.core.errors import InputError, NoRank

MAX_BYTES = 4 * 2**30
# Real traces pack to a tenth or a thirtieth, and gzip to a thousandth at best.
USUAL_PACKING, MAX_PACKING = 50, 250
BLOCK_BYTES = 2**18  # Its events then fit the processor's cache.
LEAST_BLOCKS_OF_A_PART = 64
MAX_PIECE_BYTES, MAX_OBJECTS_OF_A_PIECE = 32 * 2**20, 500_000
OPENING = b'{"traceEvents":['
# Up to a comma between events. `ph` comes before an event's `args`, or after them.
LAST_BOUNDARY = re.compile(
    rb'.*(?:\}\s*+,(?=\s*+\{[^{}]{0,999}"ph"\s*:)|"ph"\s*:[^{}]{0,999}+\}\s*+,)', re.DOTALL
)
# PyTorch writes control characters into names as they are, which JSON forbids.
BLANKS = bytes.maketrans(bytes(range(32)), b" " * 32)
# Numbers that JSON lacks, as C++ and Python print them.
NO_NUMBER = re.compile(rb'(?<=":) ?(?:-?(?:inf|Infinity|nan|NaN)|N/A)(?= *[,}])')
# On Windows it writes the backslashes of paths as they are. Valid escapes are matched to skip them.
BACKSLASH = re.compile(rb'(\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4}))|\\')
HEAD_BYTES = 2**20
ZSTD = ".zst"
UNPACKERS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": igzip.open,  # thrice as fast as the standard library's
    ZSTD: lambda stored: pa.CompressedInputStream(stored, "zstd"),
}
OTHER_FORMATS = {
    rb'\s*\[\s*\{[^\]]{0,999}"ph"\s*:': "a bare list of trace events, as the legacy "
    "torch.autograd.profiler and other tools write, which ties no kernel to its launch",
    rb'\s*\{\s*"rocprofiler-sdk-tool"': "the JSON output of AMD's rocprofv3",
}


class TooLarge(InputError):
    """However the file is divided."""


class JsonEvent(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0.0
    dur: float = 0.0
    args: msgspec.Raw = msgspec.Raw(b"{}")


class JsonDevice(msgspec.Struct, rename="camel"):
    id: int = 0
    name: str | None = None
    total_global_mem: int | None = None


class ProcessGroup(msgspec.Struct):
    backend_config: str = ""
    pg_size: int | None = None


class Distributed(msgspec.Struct):
    pg_config: list[ProcessGroup] | None = None
    rank: int | None = None
    world_size: int | None = None


class JsonTrace(msgspec.Struct, rename="camel"):
    trace_events: list[JsonEvent]
    base_time_nanoseconds: int | None = None
    device_properties: list[JsonDevice] | None = None
    distributed_info: Distributed | None = None
    host_name: str | None = msgspec.field(default=None, name="host_name")


_decode = msgspec.json.Decoder(JsonTrace, strict=False).decode


class FilePart(NamedTuple):
    """Of a file, for one worker. Neighbours share a block."""

    first: int
    last: int | None


WHOLE = FilePart(0, None)


def parts_of(path: Path, most: int) -> list[FilePart]:
    if path.suffix.lower() == ZSTD:  # which can only be read from its start
        return [WHOLE]
    blocks = unpacked_bytes(path) // BLOCK_BYTES
    count = max(1, min(most, blocks // LEAST_BLOCKS_OF_A_PART))
    edges = [blocks * number // count for number in range(count)]
    return list(map(FilePart, edges, [*edges[1:], None]))


def unpacked_bytes(path: Path) -> int:
    """A guess: gzip ends with the size, unless it is cut short or has several members."""
    size = path.stat().st_size
    if path.suffix.lower() != ".gz":
        return size * (USUAL_PACKING if path.suffix.lower() == ZSTD else 1)
    with path.open("rb") as file:
        file.seek(max(size - 4, 0))
        return min(max(int.from_bytes(file.read(), "little"), size), USUAL_PACKING * size)


class CannotUnpack(Exception):
    pass


@contextmanager
def open_json(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The text, and the file under it."""
    with path.open("rb") as stored:
        unpack = UNPACKERS.get(path.suffix.lower())
        try:
            yield unpack(stored) if unpack else stored, stored
        except (OSError, EOFError, igzip_lib.IsalError) as error:  # type: ignore[misc]
            if getattr(error, "errno", None):  # of the disk
                raise
            raise CannotUnpack(str(error)) from error


def read_head(path: Path) -> bytes:
    with open_json(path) as (file, _):
        return file.read(HEAD_BYTES)


def other_format(head: bytes) -> str | None:
    """What a profile is that begins like this, if it is known not to be the PyTorch profiler's."""
    head = head.removeprefix(codecs.BOM_UTF8)
    return next((what for start, what in OTHER_FORMATS.items() if re.match(start, head)), None)


def read_pieces(path: Path, part: FilePart = WHOLE) -> Iterator[JsonTrace]:
    """The file as several traces: each has some of the events, and any other keys beside them.

    A piece ends where an event seems to. That it decodes is the proof, and otherwise it grows.
    """
    opening, text, offset, wanted = b"", b"", 0, 0
    try:
        for block in _as_a_trace(path, part):
            text += block
            if len(text) < wanted:  # Trying at each block would take quadratic time.
                continue
            if wanted and (wanted == MAX_PIECE_BYTES or text.count(b"{") > MAX_OBJECTS_OF_A_PIECE):
                _refuse_long_piece(path, opening + text, offset - len(opening))
            wanted = min(2 * len(text), MAX_PIECE_BYTES)
            if found := LAST_BOUNDARY.match(text):
                with suppress(msgspec.DecodeError):
                    yield _decoded(b"".join([opening, memoryview(text)[: found.end() - 1], b"]}"]))
                    opening, text, offset = OPENING, text[found.end() :], offset + found.end()
                    wanted = 0
        yield _last_piece(path, opening + text, offset - len(opening))
    except (msgspec.DecodeError, RecursionError, CannotUnpack) as error:
        raise not_whole(path, error) from error


def _last_piece(path: Path, text: bytes, offset: int) -> JsonTrace:
    try:
        return _decoded(text)
    except msgspec.DecodeError:
        _refuse_malformed(path, text, offset)
        raise


def _refuse_long_piece(path: Path, text: bytes, offset: int) -> NoReturn:
    try:
        _last_piece(path, text, offset)
    except msgspec.DecodeError as error:
        if "truncated" not in str(error):
            raise
    raise InputError(
        f"{path}: {len(text):,} bytes of it hold no whole event, which is past the limit. It seems "
        "to be no PyTorch profiler trace."
    )


def _as_a_trace(path: Path, part: FilePart) -> Iterator[bytes]:
    """A part ends at the last comma between events in a block, and the next begins there."""

    def split(block: bytes) -> tuple[bytes, bytes]:
        if not (found := LAST_BOUNDARY.match(block)):
            raise InputError(f"{path}: no event ends where a part should.")
        return block[: found.end() - 1] + b"]}", OPENING + block[found.end() :]

    for number, block in enumerate(_blocks(path, part.first), part.first):
        if number == part.last:
            yield split(block)[0]
            return
        yield split(block)[1] if number == part.first > 0 else block


def _blocks(path: Path, first: int = 0) -> Iterator[bytes]:
    stored = path.stat().st_size
    if what := other_format(read_head(path)):
        raise NoRank(
            f"{path}: {what}. tracefold does not read it: capture with torch.profiler, which also "
            "works on AMD GPUs, with nsys, or with rocprofv3's default output."
        )
    with open_json(path) as (file, packed):
        total = file.seek(first * BLOCK_BYTES) if first else 0
        while block := file.read(BLOCK_BYTES):
            total += len(block)
            if max(total, stored) > MAX_BYTES:
                raise TooLarge(
                    f"{path}: past the limit of {MAX_BYTES >> 30} GiB of JSON. Capture fewer "
                    "steps, or leave out with_stack."
                )
            if total > MAX_PIECE_BYTES + MAX_PACKING * packed.tell():
                raise too_dense(path)
            yield block.removeprefix(codecs.BOM_UTF8) if total == len(block) else block


def _decoded(text: bytes) -> JsonTrace:
    if not text.isascii():
        text = text.decode(errors="replace").encode()
    try:
        return _decode(text)
    except msgspec.DecodeError:
        return _decode(NO_NUMBER.sub(b"null", _with_valid_strings(text)))


def _with_valid_strings(text: bytes) -> bytes:
    return BACKSLASH.sub(lambda found: found[1] or b"/", text.translate(BLANKS))


def _refuse_malformed(path: Path, text: bytes, offset: int) -> None:
    """Name the line. The text is repaired again, this time without moving any byte."""
    try:
        repaired = NO_NUMBER.sub(lambda found: b"0".ljust(len(found[0])), _with_valid_strings(text))
        msgspec.json.decode(repaired, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        if found := re.search(r"malformed: (.*) \(byte (\d+)\)", str(error)):
            line, left = 1, offset + int(found[2])
            for block in _blocks(path):
                line += block.count(b"\n", 0, left)
                if (left := left - len(block)) <= 0:
                    break
            raise InputError(
                f"{path}: line {line} is no valid JSON ({found[1]}). PyTorch fails to escape "
                "quotes and backslashes in some names and arguments: fix that line, or capture "
                "without with_stack and record_shapes."
            ) from error


def too_dense(path: Path) -> TooLarge:
    return TooLarge(
        f"{path}: unpacks to far more for its size than a profiler's trace does, which is past "
        "the limit. If it is one, unpack it first."
    )


def not_whole(path: Path, error: Exception) -> InputError:
    is_cut = isinstance(error, CannotUnpack) or "truncated" in str(error)
    remedy = " It seems to be cut short: copy or capture it again." if is_cut else ""
    said = re.sub(r"(?<=traceEvents\[)\d+", "...", str(error))  # It counts within a piece.
    return InputError(f"{path}: not a whole PyTorch profiler trace ({said}).{remedy}")

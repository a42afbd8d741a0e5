"""Telling whether a file, or tracefold itself, has changed."""

import hashlib
import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from xxhash import xxh3_128

from tracefold import __version__
from tracefold.resources import PACKAGE, ROOT

# What decides the content of a cached export.
EXPORT_CODE = (
    "traces/nsys",
    "traces/model.py",
    "traces/api_calls.py",
    "traces/overhead.py",
    "core/packing.py",
)
TABLES = ("kernels", "steps", "links", "gpus", "rates", "frameworks", "host_work")  # in config/


def stamp(path: Path) -> str | None:
    """Cheap, and changes with any write: unlike mtime, ctime cannot be copied or set back."""
    try:
        status = path.stat()
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def digest(path: Path) -> str:
    whole = xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**16):
            whole.update(block)
    return whole.hexdigest()


def sha256(path: Path) -> str:
    """Slower than `digest`, but what receipts hold."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def short_hash(*parts: object) -> str:
    return xxh3_128(repr(parts).encode(errors="surrogatepass")).hexdigest()[:16]


def files_stamp(paths: Iterable[Path]) -> str:
    return short_hash(*((str(path), stamp(path)) for path in paths))


def _code_digest(parts: Iterable[str], *suffixes: str) -> str:
    """Of these files and folders of the package. Unlike a release number, it tells of any edit."""
    tops = [str(PACKAGE / part) for part in parts]
    files = [*tops, *(f"{at}/{n}" for top in tops for at, _, names in os.walk(top) for n in names)]
    chosen = map(Path, sorted(name for name in files if name.endswith(suffixes)))
    return short_hash(*map(digest, chosen))


@cache
def export_version() -> str:
    """Changes with what an export keeps, and not with every release: exporting is slow."""
    return _code_digest(EXPORT_CODE, ".py")


@cache
def analysis_version() -> str:
    """Changes with the Python code and its tables."""
    tables = [ROOT / f"config/{name}.yaml" for name in TABLES]
    return f"{__version__}+{short_hash(_code_digest(['.'], '.py'), *map(digest, tables))}"


@cache
def code_version() -> str:
    """Also changes with the pages' templates, styles and scripts."""
    pages = _code_digest(["render"], ".html", ".css", ".js")
    return f"{__version__}+{short_hash(analysis_version(), pages)}"

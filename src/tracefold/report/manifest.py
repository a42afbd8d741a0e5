"""results.json: the format of a results folder, and whether the folder is whole."""

from pathlib import Path

import msgspec

from tracefold.errors import InputError
from tracefold.files import write_text
from tracefold.settings import Settings

FORMAT_VERSION = 1
MANIFEST = "results.json"


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int
    tracefold_version: str
    complete: bool  # false while the files are being replaced
    settings: Settings
    failures: list[str]  # why traces are not in the results
    unknown_kernels: int
    files: list[str]


class _Version(msgspec.Struct):
    format_version: int


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_text(
        folder / MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)).decode() + "\n"
    )


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        content = path.read_bytes()
        if (version := msgspec.json.decode(content, type=_Version).format_version) > FORMAT_VERSION:
            raise InputError(
                f"{path}: results of format {version}, from a newer tracefold; this one reads up "
                f"to format {FORMAT_VERSION}. Upgrade tracefold."
            )
        return msgspec.json.decode(content, type=Manifest)
    except msgspec.DecodeError as error:
        raise InputError(
            f"{path}: not the manifest of tracefold's results ({error}). Move it away, or use "
            "another folder."
        ) from error


def mark_incomplete(folder: Path) -> None:
    """Keep a folder's earlier results, if it has any, from being taken for current."""
    if (folder / MANIFEST).exists():
        write_manifest(folder, msgspec.structs.replace(read_manifest(folder), complete=False))

"""Whether a program that has only run inference so far might go on to train."""

from __future__ import annotations

import re
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

TRAINS = re.compile(rb"\.backward\(|\boptim\b|Trainer\b|\.fit\(")
MOST_FILES = 1000
MAY_TRAIN_LATER = (
    "Only inference was traced. The program has code for training, but was ended before it made an "
    "optimizer. To wait for training, add `kind: train` to `steps`, or give --kind train."
)


def has_training_code() -> bool:
    return any(path.is_file() and TRAINS.search(path.read_bytes()) for path in own_files())


def own_files() -> list[Path]:
    """The program's main script, and its modules that are not installed."""
    library, own = sysconfig.get_path("stdlib"), []
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, KeyError, TypeError):
            file = object.__getattribute__(module, "__dict__")["__file__"]  # wakes no lazy module
            is_installed = file.startswith(library) or "-packages/" in file or "tracefold" in name
            if name in ("__main__", "__mp_main__") or (file.endswith(".py") and not is_installed):
                own.append(Path(file))
    return own[:MOST_FILES]

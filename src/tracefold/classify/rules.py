"""The ordered rules that give a kernel its label and family."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import msgspec

from tracefold.resources import ROOT
from tracefold.yamlfile import read_yaml

FAMILIES = (
    "gemm", "attention", "conv", "communication", "norm", "activation", "elementwise", "reduction",
    "moe_routing", "quantization", "embedding_index", "optimizer", "sampling_sort", "memory", "other",
)  # fmt: skip


class Rule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    family: str
    label: str
    contains: tuple[str, ...]


Rules = tuple[Rule, ...]


def load_rules(extra: Sequence[Path] = ()) -> Rules:
    return sum((_read(path) for path in (*extra, ROOT / "config/kernels.yaml")), ())


@cache
def _read(path: Path) -> Rules:
    return msgspec.convert(read_yaml(path), Rules)

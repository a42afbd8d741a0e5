"""Classifying one kernel by its name."""

import json
import re
from typing import NamedTuple

from tracefold.classify.rules import Rules


class Kernel(NamedTuple):
    name: str
    label: str
    family: str
    known: bool


def demangle(name: str) -> str:
    if not name.startswith("_Z"):
        return name
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name) or name
    except ValueError:
        return name


def classify(name: str, rules: Rules) -> Kernel:
    if name in ("Memcpy", "Memset", "CudaGraph"):
        return Kernel(name, name, "other" if name == "CudaGraph" else "memory", True)
    name = demangle(name)
    for rule in rules:
        if all(text in name for text in rule.contains):
            return Kernel(name, rule.label, rule.family, True)
    function = re.split("[<(]", re.sub(r"<unnamed>|\(anonymous namespace\)|^void ", "", name))[0]
    return Kernel(name, function.split("::")[-1] or name, "other", False)


def suggested_rule(name: str) -> str:
    return "- " + json.dumps({"family": "other", "label": "mine", "contains": [demangle(name)]})

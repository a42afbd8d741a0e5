"""What a what-if changes, whether that comes from flags, the config or the API."""

import math
import re
from collections.abc import Iterable

import msgspec

from tracefold.core.errors import InputError

# The kinds of opportunities.csv that can be replayed together.
FIX_KINDS = (
    *("tf32", "bf16", "attention", "alignment", "optimizer", "channels_last", "compile"),
    *("recomputation", "kv_cache", "graphs", "host", "gc", "sync", "copy", "allocator"),
)


class Changes(msgspec.Struct, frozen=True, kw_only=True):
    fixes: tuple[str, ...] = ()
    gpu: dict[str, float] = {}  # by term, a factor on the kernels' time
    host: dict[str, float] = {}  # by term, a factor on the host's time
    no_sync: tuple[str, ...] = ()
    graphs: bool = False
    communication: float = 1.0
    like_peers: bool = False
    ranks: tuple[tuple[int, int], ...] = ()  # first and last. Empty: all

    def __post_init__(self) -> None:
        if unknown := [kind for kind in self.fixes if kind not in FIX_KINDS]:
            raise InputError(f"{unknown[0]!r} is no kind of fix: use {', '.join(FIX_KINDS)}.")
        factors = [*self.gpu.items(), *self.host.items(), ("communication", self.communication)]
        for name, factor in factors:
            if not 0 <= factor < math.inf:
                raise InputError(f"the factor of {name!r} is {factor}, and must be 0 or more.")
        for name, factor in factors[:-1]:
            if factor == 1:
                raise InputError(f"the factor of {name!r} is 1, which changes nothing.")


def parse_fixes(texts: str | Iterable[str]) -> tuple[str, ...]:
    """Each may be a list, as `bf16,compile` or `bf16+compile`."""
    text = texts if isinstance(texts, str) else ",".join(texts)
    return tuple(dict.fromkeys(re.findall(r"[^\s,+]+", text.lower().replace("-", "_"))))


def parse_ranks(text: str) -> tuple[tuple[int, int], ...]:
    """Of `6-7,12`."""
    spans = [part.strip().replace("–", "-").split("-") for part in text.split(",") if part.strip()]
    if all(len(span) <= 2 and all(n.strip().isdecimal() for n in span) for span in spans):
        parsed = tuple((int(span[0]), int(span[-1])) for span in spans)
        if all(first <= last for first, last in parsed):
            return parsed
    raise InputError(f"{text!r} is no list of ranks such as 6-7,12.")

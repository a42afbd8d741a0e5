"""A finding, the one order of findings, and the wording that they share."""

from collections.abc import Iterable
from decimal import Decimal
from itertools import zip_longest

import msgspec

# From this share of the step, a sure gain comes before every upper bound.
LARGE_GAIN = 0.05
_UNITS = ((1e7, 1e6, 1, "s"), (1e6, 1e6, 2, "s"), (1e4, 1e3, 1, "ms"), (1e3, 1e3, 2, "ms"))


class Impact(msgspec.Struct, frozen=True):
    """What a fault costs its workload."""

    share: float  # of the step
    total_us: float  # over all timed steps, by which workloads compare
    is_bound: bool  # it costs no more, and may cost less
    is_named: bool = True  # its cause is known


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: str
    severity: str
    text: str  # for people. Whatever code needs to know is a field
    # Where the evidence is, as far as that applies.
    world_size: int | None = None
    rank: int | None = None
    problem: str | None = None
    path: tuple[str, ...] | None = None
    kernel: str | None = None
    # The rest is not stored.
    impact: Impact | None = None
    fix: int | None = None  # which of its workload's opportunities it words
    case: str | None = None  # tells the causes of one kind apart, where ranks' findings are joined
    capture: str | None = None  # of a rank that has several

    def worded(self) -> "Finding":
        """As it is shown and stored."""
        text = f"{self.capture}: {self.text}" if self.capture else self.text
        place = self.world_size, self.rank, self.problem, self.path, self.kernel
        return Finding(self.kind, self.severity, text, *place)


def priority(impact: Impact | None, severity: str = "info") -> tuple[int, float]:
    """Errors, large sure gains, warnings about the figures, other costs with a cause, the rest."""
    if severity == "error":
        return 0, 0
    if impact is None:
        return (2 if severity == "warning" else 5), 0
    if not impact.is_named:
        return 4, -impact.total_us
    return (3 if impact.is_bound or impact.share <= LARGE_GAIN else 1), -impact.total_us


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    """Those of equal priority stay in the given order."""
    return sorted(findings, key=lambda finding: priority(finding.impact, finding.severity))


def duration(time_us: float) -> str:
    """scripts/dom.js words it alike, so that a link's target shows the very same figure."""
    for least_us, unit_us, digits, unit in _UNITS:
        if abs(time_us) >= least_us:
            return f"{time_us / unit_us:,.{digits}f} {unit}"
    return f"{time_us:z,.1f} µs"


def memory_size(size_bytes: float) -> str:
    power = next((power for power in (3, 2, 1) if size_bytes >= 1024**power), 0)
    return f"{rate(size_bytes / 1024**power)} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"


def rate(value: float) -> str:
    """Three digits, or the whole number, and never an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{Decimal(f'{value:.3g}'):f}"


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def path_text(path: tuple[str, ...]) -> str:
    return " / ".join(path)


def short_path_text(path: tuple[str, ...]) -> str:
    """For reading: without the levels that the next repeats, as `layers.3 / layers.3.mlp` does."""
    kept = (
        name
        for name, inner in zip_longest(path, path[1:], fillvalue="")
        if not inner.startswith(f"{name}.")
    )
    return path_text(tuple(kept))


def rank_list(ranks: Iterable[int | range], most: int = 12) -> str:
    """As `rank 3`, or `ranks 0, 2–127`."""
    stretches = rank_stretches(ranks)
    parts = [
        f"{s[0]}" if len(s) == 1 else f"{s[0]}{', ' if len(s) == 2 else '–'}{s[-1]}"
        for s in stretches
    ]
    more = f" and {sum(map(len, stretches[most:])):,} more" if stretches[most:] else ""
    return f"rank{'s' if sum(map(len, stretches)) > 1 else ''} {', '.join(parts[:most])}{more}"


def rank_spans(ranks: Iterable[int]) -> str:
    """As --ranks takes them: `6-7,12`."""
    return ",".join(f"{s[0]}" + f"-{s[-1]}" * (len(s) > 1) for s in rank_stretches(ranks))


def rank_stretches(ranks: Iterable[int | range]) -> list[range]:
    stretches: list[range] = []
    for item in ranks:
        new = item if isinstance(item, range) else range(item, item + 1)
        if stretches and stretches[-1].stop == new.start:
            new = range(stretches.pop().start, new.stop)
        stretches.append(new)
    return stretches

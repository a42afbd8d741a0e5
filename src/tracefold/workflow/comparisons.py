"""The config's comparisons. A mistake in one is refused before anything is captured."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tracefold.core.errors import InputError
from tracefold.core.settings import Settings
from tracefold.results.manifest import MANIFEST, holds_results
from tracefold.results.outputs import COMPARISON, PAGE, REPORT
from tracefold.traces.cache import Cache, exclusive
from tracefold.workflow.jobs import Job, one_of

if TYPE_CHECKING:  # slow to import, and the jobs need neither
    from tracefold.config.model import Config
    from tracefold.workflow.plan import Planned

CHECKED = ".tracefold/comparison_checked"


class CompareJob(Job, frozen=True):
    sides: list[dict[str, Path]]  # per role, its captures' results by name
    fail_above: float | None
    gate_on: Literal["step", "kernels"]
    memory_limit: str | None

    def reads(self) -> Iterable[Path]:
        names = [name for name in (*REPORT.always, "efficiency.csv") if name != PAGE]
        return [folder / name for side in self.sides for folder in side.values() for name in names]

    def run(self, threads: int) -> Iterable[Path]:
        from tracefold.diff.compare import compare  # slow to import
        from tracefold.diff.gate import judge
        from tracefold.diff.output import write_comparison
        from tracefold.diff.sides import stored_side
        from tracefold.render.pages import under_top_page

        folder = self.output.parent
        comparison = compare(*([stored_side(*own) for own in side.items()] for side in self.sides))
        outcome = judge(comparison, self.fail_above, self.gate_on, self.memory_limit)
        with exclusive(Cache(folder)), COMPARISON.claim(folder), under_top_page():
            print(write_comparison(folder, comparison, outcome), end="")
        return COMPARISON.files(folder)


class GateJob(Job, frozen=True):
    """Fails the run if a comparison's gate fails, or cannot be judged."""

    results: Path

    def run(self, threads: int) -> Iterable[Path]:
        from tracefold.diff.gate import exit_status_of, read_outcome  # slow to import

        print(f"Comparison: {self.results.absolute() / PAGE}", flush=True)
        if status := exit_status_of(read_outcome(self.results)):
            sys.exit(status)
        return ()


class ComparisonJobs:
    """The functions of wildcards that the rules need."""

    def __init__(self, config: Config, experiments: Mapping[str, Planned]) -> None:
        self.config, self.experiments = config, experiments
        self.names = one_of(config.comparisons)
        self.sides = {name: self._sides(name) for name in config.comparisons}

    def captures(self, name: str) -> dict[str, Path]:
        base, new = self.sides[name]
        return base | new

    def experiment_sides(self, wildcards: Any) -> list[Path]:
        sides = self.captures(wildcards.name).items()
        return [folder / "totals.csv" for side, folder in sides if side in self.experiments]

    def stored_sides(self, wildcards: Any) -> list[Path]:
        sides = self.captures(wildcards.name).items()
        return [folder / MANIFEST for side, folder in sides if side not in self.experiments]

    def job(self, wildcards: Any) -> CompareJob:
        name, keys = wildcards.name, self.config.comparisons[wildcards.name]
        page = self.config.results / name / PAGE
        return CompareJob(page, self.sides[name], keys.fail_above, keys.gate_on, keys.memory_limit)

    def gate_job(self, wildcards: Any) -> GateJob:
        folder = self.config.results / wildcards.name
        return GateJob(folder / CHECKED, folder)

    def _sides(self, name: str) -> list[dict[str, Path]]:
        from tracefold.diff.sides import require_same_module  # slow to import

        keys = self.config.comparisons[name]
        try:
            if name.lower() in map(str.lower, self.experiments):
                raise InputError("would share its folder with the variant of that name")
            base, new = ([f for g in own for f in self._find(g)] for own in (keys.base, keys.new))
            for other in (*base, *new):
                require_same_module(base[0][0], base[0][2], other[0], other[2])
        except InputError as error:
            raise InputError(f"comparisons.{name}: {error}") from error
        return [{side: folder for side, folder, _ in own} for own in (base, new)]

    def _find(self, given: str) -> list[tuple[str, Path, Settings]]:
        """A variant's name stands for all of its repeats."""
        from tracefold.results.load import open_results  # slow to import

        folder, planned = Path(given).expanduser(), self.experiments.items()
        if own := [(n, p.results, p.settings) for n, p in planned if given in (n, p.variant.name)]:
            return own
        for name, each in planned:
            # An experiment's own folder is read only once this run has brought it up to date.
            if folder.resolve() == each.results.resolve():
                return [(name, each.results, each.settings)]
        if given in self.config.experiments:
            names = [*{p.variant.name: 0 for _, p in planned if p.variant.experiment == given}]
            raise InputError(f"'{given}' has a grid. Name one variant: {', '.join(names[:8])}.")
        if holds_results(folder):
            return [(given, folder, open_results(folder).manifest.settings)]
        nearest = difflib.get_close_matches(given, self.experiments, n=1, cutoff=0.5)
        if folder.exists():
            hint = "To compare traces, list them as an experiment's `traces`."
        else:
            hint = f"Did you mean '{nearest[0]}'?" if nearest else "Check the name or the path."
        raise InputError(f"'{given}' is no experiment, variant or folder of results. {hint}")

"""Divides each experiment's traces into shards."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tracefold.capture.plan import PlannedCapture, planned_captures
from tracefold.config.model import Config, Experiment
from tracefold.core.errors import InputError
from tracefold.core.settings import Settings
from tracefold.efficiency.roofline.options import roof_options, with_parameters
from tracefold.efficiency.roofline.roofs import RoofOptions
from tracefold.job.identity import canonical_place
from tracefold.kernels.rules import load_rules
from tracefold.results.manifest import Variant
from tracefold.results.outputs import BENCHMARK, COMPARISON, OVERVIEW, ROOFLINE, refuse_to_overwrite
from tracefold.steps.labels import load_labels
from tracefold.traces.discover import REPORT, find_traces, format_of
from tracefold.traces.receipt import FILE_NAME
from tracefold.trials.records import stored_trials, trials_folder


@dataclass(frozen=True)
class Shard:
    traces: list[Path]
    capture: PlannedCapture | None

    @property
    def reports(self) -> list[Path]:
        return [trace for trace in self.traces if format_of(trace) == REPORT]


@dataclass(frozen=True)
class Planned:
    """An experiment, or one variant of it: what fills one results folder."""

    keys: Experiment
    settings: Settings
    results: Path
    shards: dict[str, Shard]
    variant: Variant
    roof: RoofOptions

    @cached_property
    def stored_trials(self) -> list[Path]:
        """Of `traces` that are captures: the receipts of the trials that lie beside them."""
        shards = (shard for shard in self.shards.values() if not shard.capture)
        folders = sorted({trace.parent for shard in shards for trace in shard.traces})
        return [trials_folder(own) / FILE_NAME for own in folders if stored_trials(own)]

    def records(self, rule: str, shard: str) -> Path:
        """The output of a shard's job."""
        return self.results / ".tracefold" / rule / f"{shard}.json"


def plan_experiments(config: Config) -> dict[str, Planned]:
    sources: dict[str, list[tuple[list[Path], PlannedCapture | None]]] = defaultdict(list)
    keys, variants = {}, {}
    for name, experiment in config.experiments.items():
        if experiment.traces is not None:
            keys[name], variants[name] = experiment, Variant(name, experiment=name)
            sources[name].append((find_traces([experiment.traces.expanduser()]), None))
    for capture in planned_captures(config):
        keys[capture.variant] = config.experiments[capture.experiment]
        first, repeat = capture.repeat or (capture.variant, None)
        variants[capture.variant] = Variant(first, capture.parameters, capture.experiment, repeat)
        sources[capture.variant].append((capture.traces, capture))
    return {
        name: Planned(
            keys[name],
            _settings(config, keys[name]),
            config.results / name,
            {
                shard: Shard(own, capture)
                for traces, capture in parts
                for shard, own in _shards(traces, config.shard_size).items()
            },
            variants[name],
            _roof(config, keys[name], variants[name]),
        )
        for name, parts in sources.items()
    }


def refuse_foreign_outputs(config: Config, experiments: Mapping[str, Planned]) -> None:
    """Snakemake deletes a job's outputs before the job could object, so planning has to."""
    OVERVIEW.refuse_foreign(config.results)
    for planned in experiments.values():
        refuse_to_overwrite(planned.results, planned.settings)
    for output, names in (
        (COMPARISON, config.comparisons),
        (ROOFLINE, config.rooflines),
        (BENCHMARK, config.benchmarks),
    ):
        for name in names:
            output.refuse_foreign(config.results / name)


def _shards(traces: list[Path], size: int) -> dict[str, list[Path]]:
    """By rank where names tell it, so that a new trace leaves the other shards as they are."""
    shards = defaultdict(list)
    others = 0
    for trace in traces:
        if place := canonical_place(trace):
            shards[f"np{place[1]}_{place[0] // size}"].append(trace)
        else:
            shards[f"other_{others // size}"].append(trace)
            others += 1
    return shards


def _roof(config: Config, keys: Experiment, variant: Variant) -> RoofOptions:
    """A mistake in it should not wait for the end of a capture."""
    options = roof_options(config.results, config.roof, keys.roof)
    try:
        return with_parameters(options, variant.parameters, keys.world_sizes)
    except InputError as error:
        raise InputError(f"experiments.{variant.experiment}.roof.{error}") from error


def _settings(config: Config, keys: Experiment) -> Settings:
    settings = keys.settings(config.kernel_rules)
    # A mistake in them should not wait for the end of a capture.
    load_rules(settings.rule_files())
    load_labels(settings.label_files())
    return settings

"""What a trace's ranges tell of its steps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tracefold.core.columns import NONE, Array, distinct_values, encode, is_in, pick, slices_of
from tracefold.layers.annotations import RANGE, STEP, as_shown, kind_of_step, starting_with
from tracefold.layers.modules import module_calls
from tracefold.layers.names import (
    COMPILED_GRAPH,
    HIDDEN_PREFIXES,
    LIBRARY_CALL,
    template,
    without_numbers,
)
from tracefold.steps.labels import Labels, RangeRole, with_role
from tracefold.steps.proposals import Proposal, Source
from tracefold.steps.ranges import outermost, step_of, steps_among
from tracefold.steps.score import LEAST_SCORE
from tracefold.steps.sequence import SET_UP, Launches, launches_of
from tracefold.steps.work import Launched
from tracefold.traces.model import THREAD_BITS, Ranges, Role, main_thread


@dataclass(frozen=True)
class RangeEvidence:
    """Masks are per range."""

    ranges: Ranges
    texts: list[str]
    names: list[str]  # the plain form of each text
    work: Launched
    labels: Labels

    def where(self, per_text: list[bool]) -> Array:
        return np.array(per_text, bool)[self.ranges.text]

    def of(self, chosen: Array, per_text: list[str]) -> list[str]:
        return [per_text[text] for text in self.ranges.text[chosen].tolist()]

    def named(self, role: RangeRole) -> Array:
        names, code = self._bare_names
        return with_role(role, names, self.labels)[code][self.ranges.text] & self.is_shown

    @cached_property
    def _bare_names(self) -> tuple[list[str], Array]:
        names, code = encode(self.names)
        bare, bare_code = encode(map(without_numbers, names))
        return bare, bare_code[code]

    @cached_property
    def is_shown(self) -> Array:
        is_hidden = self.where([as_shown(text).startswith(HIDDEN_PREFIXES) for text in self.texts])
        return (self.ranges.role == Role.RANGE) & ~is_hidden

    @cached_property
    def _is_call(self) -> Array:
        return self.where([bool(LIBRARY_CALL.match(text)) for text in self.texts])

    @cached_property
    def is_layer(self) -> Array:
        modules = module_calls(self.ranges, self.texts, self.names)
        return np.logical_or.reduce([self.named("layer") & ~self._is_call, *modules])

    @cached_property
    def is_own(self) -> Array:
        """Those of the program itself, but for its layers."""
        is_operator = (
            with_role("operator", self.texts, self.labels)[self.ranges.text] | self._is_call
        )
        is_added = starting_with(RANGE, self.ranges, self.texts)
        return self.is_shown & ~is_added & ~is_operator & ~self.is_layer

    @cached_property
    def owner(self) -> int:
        return main_launcher(self.ranges, self.work)

    @cached_property
    def parts(self) -> Ranges:
        """The outermost, but for those around most of the others, as an epoch is."""
        code = self._bare_names[1][self.ranges.text]
        rest = self.is_own & (self.ranges.thread == self.owner) & (np.bincount(code)[code] > 1)
        while 0 < len(parts := outermost(self.ranges, np.flatnonzero(rest))) < 4:
            rest[parts] = False
            if not rest.any():
                break
        return self.ranges[parts]

    @cached_property
    def launches(self) -> Launches:
        optimizers = self.ranges[outermost(self.ranges, np.flatnonzero(self.named("optimizer")))]
        in_optimizer = step_of(optimizers, self.work) != NONE
        return launches_of(self.work, self._places(), in_optimizer, self._compiles())

    def proposals(self) -> Iterator[Proposal]:
        """The steps that a capture added, and each of the program's ranges that repeats."""
        ranges, launches = self.ranges, self.launches
        starts, stops = np.searchsorted(launches.launch_ns, [ranges.start_ns, ranges.end_ns])

        def proposed(by: Source, own: Array, kinds: Array) -> Iterator[Proposal]:
            holds = starts[own] < stops[own]
            if holds.sum() > (by not in (Source.CAPTURE, Source.PROFILER)):
                yield Proposal(
                    by, launches, starts[own][holds], stops[own][holds], own, kinds[holds]
                )

        added = np.flatnonzero(starting_with(STEP, ranges, self.texts))
        added = steps_among(ranges, added, self.work)
        kinds = encode(map(kind_of_step, self.of(added, self.texts)))[1]
        yield from proposed(Source.CAPTURE, added, kinds)

        # Two compiled graphs share a name, but neither repeats the other.
        pairs = zip(self.texts, self.names, strict=True)
        names, code = encode(text if COMPILED_GRAPH.search(text) else name for text, name in pairs)
        group = encode(map(template, names))[1][code][ranges.text]
        source = np.select(
            [self.named("profiler_step"), self.named("step"), self.named("epoch")],
            [Source.PROFILER, Source.NAMED, Source.EPOCH],
            Source.RANGE,
        )
        weight = launches.weight_before[stops] - launches.weight_before[starts]
        least = LEAST_SCORE * SET_UP * launches.weight_before[-1]
        is_kind = self.named("other_step") & self.is_own & (starts < stops)
        own = np.flatnonzero(self.is_own)
        own = own[np.argsort(group[own], kind="stable")]
        groups = [own[each] for each in slices_of(group[own])]
        # Of two that hold the same launches, the outer one comes first, and so wins.
        for steps in sorted(groups, key=lambda each: ranges.start_ns[each].min()):
            by = Source(source[steps[0]])
            if by != Source.PROFILER and weight[steps].sum() < least:
                continue
            steps = steps_among(ranges, steps, self.work)
            if by == Source.PROFILER or self._may_be_steps(ranges[steps]):
                steps = self._with_other_kinds(steps, is_kind)
                if is_kind[steps].any() and len(distinct_values(group[steps])) > 1:
                    by = max(by, Source.NAMED)
                yield from proposed(by, steps, group[steps])

    def _may_be_steps(self, own: Ranges) -> bool:
        """Not a server's overlapping requests, nor the ranges of a data loader's thread."""
        if len(own) < 2 or np.mean(own.start_ns[1:] < own.end_ns[:-1]) > 0.5:
            return False
        if own.thread[0] == main_thread(int(own.thread[0]) >> THREAD_BITS):
            return True
        weight = self.launches.weight[is_in(self.work.thread[self.launches.event], own.thread)]
        return bool(len(weight)) or len(distinct_values(own.thread)) > len(own) / 2

    def _with_other_kinds(self, steps: Array, is_kind: Array) -> Array:
        """Beside `decode`, a range `prefill` is a step too, unless it lies around the others."""
        ranges, own = self.ranges, self.ranges[steps]
        others = np.flatnonzero(is_kind & is_in(ranges.thread, own.thread))
        begun = np.searchsorted(own.start_ns, ranges.end_ns[others])
        ended = np.searchsorted(np.sort(own.end_ns), ranges.start_ns[others], side="right")
        return outermost(ranges, np.append(steps, others[begun == ended]))

    def _places(self) -> Array:
        """Per event, a code for the layer that began last, and for its part of the step."""
        part = pick(self._bare_names[1][self.parts.text], step_of(self.parts, self.work)) + 1
        layers = self.ranges[self.is_layer]
        layers = layers[np.argsort(layers.start_ns, kind="stable")]
        # Numbers after the layer's own may count requests.
        code = encode(re.sub(r"(?<=\d)\D.*", "", name) for name in self.names)[1]
        latest = np.searchsorted(layers.start_ns, self.work.launch_ns, side="right") - 1
        return (pick(code[layers.text], latest) + 1) * (len(self.names) + 1) + part

    def _compiles(self) -> Array:
        """Per event, whether XLA launched it while it compiled, or from its pool of compilers."""
        own = self.ranges[self.named("compiler")]
        started, ended = (
            np.searchsorted(np.sort(side), self.work.launch_ns)
            for side in (own.start_ns, own.end_ns)
        )
        pool = [
            t for t in distinct_values(own.thread).tolist() if t != main_thread(t >> THREAD_BITS)
        ]
        return (started > ended) | is_in(self.work.thread, pool)


def main_launcher(ranges: Ranges, work: Launched) -> int:
    """The process's main thread, if it shows in the trace, or else the first to launch."""
    launched = work.thread != NONE
    if not launched.any():
        return NONE
    first = int(work.thread[launched][work.launch_ns[launched].argmin()])
    main = main_thread(first >> THREAD_BITS)
    return main if main in ranges.thread or main in work.thread else first

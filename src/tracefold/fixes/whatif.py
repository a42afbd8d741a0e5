"""Turns the changes that a user asks for into a scenario."""

from collections.abc import Sequence

import numpy as np

from tracefold.core.changes import Changes
from tracefold.core.columns import NONE, Array
from tracefold.core.errors import InputError
from tracefold.core.selection import Selectable, Term, no_match, read_terms
from tracefold.fixes.activities import fits_in_graph
from tracefold.fixes.opportunity import Opportunity
from tracefold.job.replay.graph import JobGraph
from tracefold.job.replay.peers import Peers
from tracefold.job.replay.scenario import Scenario, has, on_host
from tracefold.job.world import Workload, World
from tracefold.timeline.model import Cause, Site, Trait

# By flag, why it would change nothing.
NOTHING_TO_CHANGE = {
    "--fix": "the traces do not show its cause, it is already made, or the GPU needs --device",
    "--gpu": "it selects no kernel",
    "--host": "the host spends no time there",
    "--no-sync": "no call blocks there",
    "--graphs": "nothing is launched",
    "--communication": "nothing is transferred",
    "--like-peers": "no rank differs from its peers",
}


class WhatIf:
    """A term reads the same in every workload and on every rank."""

    def __init__(self, changes: Changes, worlds: Sequence[World], sites: Sequence[Site]) -> None:
        self.changes, self.worlds = changes, worlds
        texts = {"--gpu": changes.gpu, "--host": changes.host, "--no-sync": changes.no_sync}
        rows = site_rows(sites) if any(texts.values()) else []
        kernels = [row for row in rows if row.family]
        calls = [row for row in rows if not row.family]
        self.rows = {"--gpu": kernels, "--host": calls, "--no-sync": calls}
        self.terms = {
            (flag, text): read_terms(text, self.rows[flag], flag == "--gpu") or [Term(text, None)]
            for flag, own in texts.items()
            for text in own
        }
        self.has_effect: dict[tuple[str, Term | None], bool] = {}

    def asked_for(self, found: Sequence[Opportunity]) -> list[Opportunity]:
        own = [each for each in found if each.kind in self.changes.fixes and each.can_be_planned]
        for kind in self.changes.fixes:
            self._note(f"--fix {kind}", None, np.array([each.kind == kind for each in own]))
        return own

    def change(self, scenario: Scenario, workload: Workload) -> Scenario:
        """The scenario has the fixes that were asked for."""
        changes, job, edges = self.changes, scenario.job, scenario.edges
        allowed = np.full(len(job.ranks), not changes.ranks)
        for first, last in changes.ranks:
            allowed |= (first <= job.ranks) & (job.ranks <= last)
        others = ~allowed[job.owner]
        scenario.work_ns[others], scenario.lag_ns[others] = (
            edges["work_ns"][others],
            edges["lag_ns"][others],
        )
        if changes.like_peers:
            peers, before_ns = Peers(job, workload), scenario.work_ns.copy()
            peers.scaled(scenario, peers.to_the_median(allowed))
            self._note("--like-peers", None, scenario.work_ns != before_ns)
        allowed = allowed[job.owner]
        works = allowed & (edges["work_ns"] > 0)

        def chosen(flag: str, text: str, among: Array) -> Array:
            each = [
                self._note(flag, term, among & _edges_of(job, term, flag == "--gpu"))
                for term in self.terms[flag, text]
            ]
            return np.any(each, axis=0)

        for text, factor in changes.gpu.items():
            before_ns = scenario.work_ns.copy()
            scenario.scale(chosen("--gpu", text, works), factor).hasten_waits(before_ns)
        for text, factor in changes.host.items():
            scenario.scale(chosen("--host", text, works), factor)
        for text in changes.no_sync:
            scenario.unblock(chosen("--no-sync", text, allowed & has(edges, Trait.BLOCKS)))
        if changes.graphs:
            before_ns = scenario.lag_ns + scenario.work_ns
            scenario.replay_as_graph(allowed & fits_in_graph(scenario.job))
            self._note("--graphs", None, before_ns != scenario.lag_ns + scenario.work_ns)
        if changes.communication != 1:
            transfers = allowed & (edges["cause"] == Cause.COMMUNICATION)
            scenario.scale(self._note("--communication", None, transfers), changes.communication)
        return scenario

    def _note(self, flag: str, term: Term | None, changed: Array) -> Array:
        self.has_effect[flag, term] = self.has_effect.get((flag, term)) or bool(changed.any())
        return changed

    def refuse_no_effect(self, is_refused: bool) -> None:
        """A misspelt name would predict that a fix gains nothing.

        A prediction that `is_refused` has its own reason, which says more than a flag's.
        """
        traced = [rank.rank for world in self.worlds for rank in world.ranks]
        for first, last in self.changes.ranks:
            if not any(first <= rank <= last for rank in traced):
                raise InputError(f"no trace is of rank {first}" + f" to {last}." * (last > first))
        if self.changes.ranks and not self.has_effect:
            raise InputError("--ranks changes nothing by itself. Give a change with it.")
        for flag, term in (key for key, has_effect in self.has_effect.items() if not has_effect):
            if term and not term.reading:
                raise InputError(f"{flag} {no_match(term.text, self.rows[flag])}")
            why = NOTHING_TO_CHANGE[flag.split()[0]] + " on those ranks" * bool(self.changes.ranks)
            if term and term.reading and term.reading.holding and flag != "--gpu":
                why = "`with` selects kernels, and not the host's time"
            if term or not is_refused:
                named = f"{flag} {term.text!r}" if term else flag
                raise InputError(f"{named} changes nothing: {why}.")


def site_rows(sites: Sequence[Site]) -> list[Selectable]:
    return [
        Selectable(site.path, site.label, site.name or site.origin, site.family) for site in sites
    ]


def _edges_of(job: JobGraph, term: Term, on_gpu: bool) -> Array:
    edges = job.edges
    among = (edges["cause"] > Cause.QUEUE if on_gpu else on_host(edges)) & (edges["site"] != NONE)
    own, chosen = np.flatnonzero(among), np.zeros(len(edges), bool)
    # A kernel's edges share their target, and targets are numbered in launch order.
    _, first, node = np.unique(edges["target"][own], return_index=True, return_inverse=True)
    if not on_gpu:
        first = node = np.arange(len(own))
    shared_depth = edges["shared_depth"][own[first]] if on_gpu else None
    rows = site_rows(job.sites)
    chosen[own] = term.selects(rows, edges["site"][own[first]], shared_depth)[node]
    return chosen

"""The findings on a whole experiment. Where their priority is equal, they keep this order."""

from tracefold.core.findings import Finding, in_order
from tracefold.efficiency.layers.findings import doubts
from tracefold.efficiency.layers.merge import LayerRoofline
from tracefold.efficiency.mfu.counters import Counters
from tracefold.efficiency.mfu.findings import hardware_counters, unused_flops
from tracefold.efficiency.mfu.ranks import Efficiencies
from tracefold.fixes.findings import not_replayed, opportunities, stragglers, unpriced
from tracefold.fixes.predict import Replays
from tracefold.job.experiment import Merged
from tracefold.job.findings import inputs, ranks, stalls, throttling, time


def all_findings(
    merged: Merged,
    replays: Replays,
    roofline: LayerRoofline | None,
    efficiencies: Efficiencies,
    counters: Counters,
) -> list[Finding]:
    found = [
        stragglers(replays),
        opportunities(replays),
        inputs.broken_traces(merged),
        throttling.throttled(merged),
        stalls.stalls(merged),
        inputs.killed_ranks(merged),
        inputs.missing_ranks(merged),
        inputs.missing_workloads(merged),
        inputs.shared_gpus(merged),
        inputs.mixed_gpus(merged),
        inputs.private_reports(merged),
        inputs.foreign_receipts(merged),
        inputs.untraced_notes(merged),
        inputs.rank_notes(merged),
        ranks.scaling_limit(merged),
        time.launch_bound(merged),
        time.exposed_communication(merged),
        time.host_transfers(merged),
        unused_flops(efficiencies),
        hardware_counters(counters),
        time.unsteady_row(merged),
        ranks.rank_groups(merged),
        ranks.unmatched_communication(merged),
        not_replayed(replays),
        unpriced(replays),
        inputs.several_captures(merged),
        doubts(roofline) if roofline else (),
        inputs.passed_over(merged),
        inputs.unknown_kernels(merged),
    ]
    return in_order(finding for some in found for finding in some)

"""The report on a capture that ran out of memory."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tracefold.core.errors import InputError
from tracefold.core.files import write_csv
from tracefold.core.findings import memory_size, rank_list
from tracefold.core.text import printable
from tracefold.memory.blocks import KINDS, blocks_of
from tracefold.memory.peak import LayerShare, Peak, at_failure, curve_of, peak_of
from tracefold.memory.stored import RecordedMemory, RecordedStep, files_by_rank, read_recorded
from tracefold.memory.tables import MEMORY, memory_rows
from tracefold.memory.view import MemoryView, parts_text, place_text
from tracefold.render.pages import write_page
from tracefold.results.outputs import PAGE

# Of the limit. With less, one of the next requests would fail anyway.
LARGE_CACHE = 0.1
FRAGMENTED = (
    "The allocator's cache would have held the request, but not in one piece: try "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
)


def report_out_of_memory(capture: Path, name: str, world_size: int) -> str | None:
    """Writes a page and a table into the capture's folder, and returns their gist."""
    failed = dict(_failures(capture))
    if not failed:
        return None
    peaks = {rank: at_failure(blocks_of(step)) for rank, (step, _) in failed.items()}
    rank = max(peaks, key=lambda rank: peaks[rank].size_bytes)
    (step, recorded), peak = failed[rank], peaks[rank]
    sentences = list(_sentences(step, peak))
    if world_size > 1:
        sentences.insert(0, f"It happened on {rank_list(failed)}. This is rank {rank}.")
    views = {"When it failed": MemoryView(peak, curve_of(blocks_of(step), True), "fails here")}
    if not step.moments and recorded.steps:
        blocks = blocks_of(max(recorded.steps.values(), key=lambda own: own.requested_bytes))
        earlier = peak_of(blocks, RecordedMemory(recorded.format, {}, {}))
        mark = memory_size(earlier.size_bytes) + place_text(earlier.place)
        views["In an earlier step, which fitted"] = MemoryView(earlier, curve_of(blocks), mark)
        sentences += [
            "Timed steps are not recorded, so its activations are of unknown kind. At an earlier "
            f"step's peak, {_holder(layer)}"
            for layer in earlier.layers()[:1]
        ]
    rows = memory_rows((world_size, at, failed[at][0].label, own) for at, own in peaks.items())
    write_csv(capture / MEMORY, next(rows), rows)
    write_page(capture / PAGE, "out_of_memory.html", title=name, sentences=sentences, views=views)
    return "\n".join(map(printable, sentences))


def _failures(capture: Path) -> Iterator[tuple[int, tuple[RecordedStep, RecordedMemory]]]:
    for rank, paths in files_by_rank(capture).items():
        for path in paths:
            with suppress(InputError):  # The capture's own failure matters more.
                if (recorded := read_recorded(path)).failure:
                    yield rank, (recorded.failure, recorded)


def _sentences(step: RecordedStep, peak: Peak) -> Iterator[str]:
    asked = f"for {memory_size(step.request_bytes)}" if step.request_bytes else "by a CUDA library"
    yield (
        f"Out of GPU memory: a request {asked} failed{place_text(peak.place)}, with "
        f"{memory_size(peak.size_bytes)} allocated of the {memory_size(step.limit_bytes)} that "
        "PyTorch can have."
    )
    yield f"Held: {parts_text(peak)}"
    if 2 * peak.kinds().get("unknown", 0) < peak.size_bytes:
        yield from (f"Of the layers, {_holder(layer)}" for layer in peak.layers()[:1])
    least = max(step.request_bytes or step.limit_bytes, LARGE_CACHE * step.limit_bytes)
    if peak.kinds().get("cache", 0) > least and not step.is_expandable:
        yield FRAGMENTED


def _holder(layer: LayerShare) -> str:
    repeats = f" over {layer.repeats} repeats" * (layer.repeats > 1)
    kind = KINDS[layer.kinds.most_common(1)[0][0]]
    return f"{layer.name} holds most: {memory_size(layer.kinds.total())}{repeats}, mainly {kind}."

"""What a report can get ready while workers analyse its traces: half a second of imports."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path

from tracefold.core.gpus import load_gpus
from tracefold.core.stamps import code_version
from tracefold.pipeline.drawing import import_figures
from tracefold.traces.discover import JSON, format_of
from tracefold.traces.kineto.file import CannotUnpack, read_head

MODULES = ("tracefold.report.write", "tracefold.report.terminal", "numpy.ma")


def chores(traces: Sequence[Path]) -> list[Callable[[], object]]:
    return [
        *(partial(import_module, name) for name in MODULES),
        code_version,
        _compile_templates,
        load_gpus,
        partial(_get_ready_to_draw, traces[0]),
        *[partial(import_module, "scipy.special")] * (len(traces) > 1),  # to find stragglers
    ]


def _compile_templates() -> None:
    from tracefold.render.pages import compile_templates

    compile_templates("index.html", "rank.html")


def _get_ready_to_draw(trace: Path) -> None:
    """A trace with shapes gets a roofline."""
    if format_of(trace) == JSON:
        with suppress(OSError, CannotUnpack):
            if b'"Input Dims"' in read_head(trace):
                import_figures()

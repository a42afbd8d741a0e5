"""Real captures of compiled code, and of a CUDA graph that was recorded before nsys started.

The expected lines and sizes are read off their programs. See tests/data/traces/README.md.
"""

import pytest
from support.reports import edited, trace, traces
from support.tools import DATA, ROOT

from tracefold.core.findings import short_path_text

PROGRAM = (DATA / "traces/graph_break.txt").read_text().splitlines()


def line_of(code):
    [number] = [number for number, line in enumerate(PROGRAM, 1) if code in line]
    return f"broken.py({number})"


@pytest.fixture
def broken(report):
    return report(traces("graph_break"))


def test_compiled_gemms_have_their_layers_and_lines(broken):
    gemms = broken.kernels.query("family == 'gemm'")
    assert dict(zip(gemms.path, gemms.source.str.partition(":")[0], strict=True)) == {
        "Net / a / a.0": line_of("self.a(x)"),
        "Net / b": line_of("self.b(h"),
        "backward / Net / b": line_of("self.b(h"),
        "backward / Net / a / a.0": line_of("self.a(x)"),
    }


def test_fixes_name_the_lines_that_wait_and_copy(broken):
    advice = broken.table("opportunities").groupby("kind").advice.sum()
    assert line_of("4000].cuda()") in advice["copy"]
    assert line_of("if h.abs()") in advice["sync"]
    assert line_of("loss.item()") in advice["sync"]


def test_breaks_and_recompilations_are_found(broken):
    assert line_of("if h.abs()") in broken.said("graph_breaks")
    assert line_of("def forward") in broken.said("recompilations")


def test_a_graph_from_the_skipped_steps_has_layers_and_flops(report):
    outcome = report(traces("skipped_graph"))
    gemms = outcome.kernels.query("family == 'gemm'")
    layers = ["Sequential / 0", "Sequential / 2"]
    assert set(gemms.path) == {*layers, *(f"backward / {layer}" for layer in layers)}
    # The first layer's input needs no gradient.
    assert outcome.table("efficiency").model_flops[0] == 2 * 64 * 256 * (2 * 256 + 3)
    program = (ROOT / "examples/pytorch/graphs.py").read_text().splitlines()
    [line] = {int(source.split("(")[1].split(")")[0]) for source in gemms.source}
    assert "model(x)" in program[line - 1]


def test_a_fused_kernel_lists_its_modules_and_gains_no_level(report, tmp_path):
    sql = """INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, text)
        SELECT start + 1, end - 1, eventType, globalTid, 'tracefold fused a.1, b' FROM NVTX_EVENTS
        WHERE text = 'tracefold range a.1'"""
    fused = report(edited(trace("graph_break"), tmp_path, sql)).kernels.query("modules > ''")
    assert set(fused.modules) == {"a.1, b"}
    assert set(fused.path) == {"Net / a / a.1", "backward / Net / a / a.1"}


def test_an_early_graph_gets_no_layers_if_its_clock_is_lost(report, tmp_path):
    first = "SELECT min(graphNodeId >> 32) FROM CUDA_GRAPH_NODE_EVENTS"
    sql = f"DELETE FROM CUDA_GRAPH_NODE_EVENTS WHERE graphNodeId >> 32 = ({first})"
    outcome = report(edited(trace("skipped_graph"), tmp_path, sql))
    assert set(outcome.kernels.path) == {""}
    assert outcome.findings("unlabelled_graphs")


def test_a_path_is_printed_without_repeated_prefixes():
    path = ("backward", "Net", "layers.1", "layers.1.mlp", "layers.1.mlp.up", "layers.10")
    assert short_path_text(path) == "backward / Net / layers.1.mlp.up / layers.10"

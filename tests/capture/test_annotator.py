"""Which step and path the annotator gives each piece of work, in the loops of programs/loops.py.

The expected values are read off those loops. A name with ' is that work's backward pass.
"""

import ast
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.tools import ROOT, require

BLOCK = "Net/layers.0"
FORWARD = [("up", f"{BLOCK}/layers.0.up"), ("between", BLOCK)]
FORWARD += [("down", f"{BLOCK}/layers.0.down"), ("after", BLOCK)]
AGAIN = [(name, f"backward/{path}") for name, path in FORWARD]
BACKWARD = [(f"{name}'", path) for name, path in reversed(AGAIN)]


@pytest.fixture(scope="module")
def loops():
    require(find_spec("torch"), "torch")
    done = subprocess.run(
        [sys.executable, Path(__file__).parent / "programs/loops.py"],
        env=os.environ | {"PYTHONPATH": str(ROOT / "scripts/capture"), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        check=True,
    )
    results = dict(map(json.loads, done.stdout.splitlines()))

    def result(name):
        assert "error" not in results[name], results[name]["error"]
        assert results[name]["open"] == []
        return results[name]

    return result


@pytest.mark.parametrize(
    ("loop", "paths"),
    [
        ("layers", [*FORWARD, ("loss", ""), ("loss'", "backward"), *BACKWARD]),
        ("wrapped", FORWARD + BACKWARD),
        ("checkpointed", FORWARD + AGAIN + BACKWARD),
        ("reentrant", FORWARD + AGAIN + BACKWARD),
        (
            "two_micro_batches_in_flight",
            [("first", "a"), ("second", "b"), ("first'", "backward/a"), ("second'", "backward/b")],
        ),
        (
            "forward_called_directly",
            2 * [("up", "layers.0.up"), ("between", ""), ("down", "layers.0.down"), ("after", "")],
        ),
        ("closure", 2 * [("model", "Leaf"), ("model'", "backward/Leaf"), ("update", "optimizer")]),
        ("garbage", [("model", "Leaf"), ("collect", "garbage collection")]),
        (
            "one_class_twice",
            [("generator", "Leaf"), ("critic", "Leaf (critic)"), ("replacement", "Leaf")],
        ),
        ("errors_and_copies", [("caught", "")]),
    ],
)
def test_paths(loops, loop, paths):
    assert [(name, path) for name, _, path in loops(loop)["work"]] == paths
    assert loops(loop)["notes"] == []


TRAINS = "load model model' log"


@pytest.mark.parametrize(
    ("loop", "steps"),
    [
        (
            "epochs",
            {
                "": "set-up save load save",  # What a new loader feeds shows only after its batch.
                **{f"train {n}": TRAINS for n in (0, 1, 4, 5)},
                "forward 2": "model",
                **{f"forward {n}": "load model" for n in (3, 6, 7)},
            },
        ),
        ("accumulation", {f"train {n}": "load model model' load model model'" for n in (0, 1)}),
        ("closure", {f"train {n}": "model model' update" for n in (0, 1)}),
        ("skipped_updates", {f"train {n}": "model model'" for n in (0, 1)}),
        ("no_optimizer", {f"train {n}": "model model'" for n in (0, 1)}),
        ("teacher", {f"train {n}": "load teacher model model'" for n in (0, 1)}),
        ("two_micro_batches_in_flight", {"train 0": "first second first' second'"}),
        ("forward_called_directly", {f"forward {n}": "up between down after" for n in (0, 1)}),
        (
            "two_optimizers",
            {
                "train 0": "critic critic'",
                **{f"train {n}": "generator generator' critic critic'" for n in (1, 2)},
                "train 3": "generator generator'",
            },
        ),
        (
            "inference_without_no_grad",
            dict.fromkeys(["train 0", "forward 1", "forward 2"], "model"),
        ),
        (
            "two_models",
            dict.fromkeys(["forward 0", "forward model=Net 1", "forward model=Net 2"], "done"),
        ),
        (
            "generation",
            {
                f"{kind} batch=3 {n}": "sample"
                for n, kind in enumerate(["prefill", "decode", "decode", "prefill", "decode"])
            },
        ),
    ],
)
def test_steps(loops, loop, steps):
    found = {}
    for name, step, _ in loops(loop)["work"]:
        found[step] = f"{found.get(step, '')} {name}".strip()
    assert found == steps


def test_a_second_derivative_is_left_undivided_and_says_so(loops):
    result = loops("gradient_penalty")
    assert [path for _, _, path in result["work"]] == ["Leaf", "backward/Leaf", "Leaf", "backward"]
    assert ["create_graph" in note for note in result["notes"]] == [True]


def test_a_fault_ends_the_annotation_and_not_the_program(loops):
    result = loops("annotator_breaks")
    assert [step for _, step, _ in result["work"]] == ["train 0", "train 0", "train 1", "", "", ""]
    [note] = result["notes"]
    assert note.startswith("tracefold note ")
    assert "OSError('broken')" in note


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("scripts/capture/tracefold_auto/**/*.py")), ids=lambda path: path.name
)
def test_importing_the_annotator_needs_nothing_newer_than_python_38(path):
    """It cannot evaluate a type such as `Callable[[], int]`, so an alias fails the import."""
    statements = ast.parse(path.read_text(), feature_version=(3, 8)).body
    values = [each.value for each in statements if isinstance(each, ast.Assign | ast.AnnAssign)]
    subscripts = [n for value in values for n in ast.walk(value) if isinstance(n, ast.Subscript)]
    assert [ast.unparse(n) for n in subscripts if isinstance(n.value, ast.Name)] == []


def test_counting_watches_the_third_step_and_changes_no_bit(loops):
    result = loops("counted_training")
    assert [name for name, _, _ in result["work"]] == [
        "timed",
        "timed",
        "observed",
        "timed",
        "timed",
    ]
    marks = [json.loads(n.split(" ", 2)[2]) for n in result["notes"] if " operators " in n]
    given, *_ = [own for mark in marks for name, own in mark["operators"] if name == "aten::addmm"]
    assert given["Input Dims"][:3] == [[20], [50, 4], [4, 20]]
    assert given["Input type"][:3] == ["float32"] * 3


@pytest.mark.parametrize(
    ("loop", "said"),
    [("counted_beside_a_profiler", "profiler itself"), ("counted_with_a_fault", "broken")],
)
def test_counting_gives_way_and_the_annotation_goes_on(loops, loop, said):
    result = loops(loop)
    assert result["work"][-1][1] == "train 4"
    assert [said in note for note in result["notes"] if " note " in note] == [True]

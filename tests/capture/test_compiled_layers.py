"""Inductor on the CPU, under the real nsys. The eager model gives the expected paths."""

import ast
import json
from pathlib import Path

import pytest
from support.capturing import named, steps

pytestmark = pytest.mark.usefixtures("programs")
WAYS = ["eager", "resized", "blocks", "function", "break"]


def paths_by_step(ranges):
    own = [each for each in ranges if each[0].startswith("tracefold range ")]
    own = [each for each in own if "garbage" not in each[0]]
    for text, since, until in ranges:
        if text.startswith("tracefold step "):
            paths = (
                tuple(name.split()[2] for name, a, b in own if a <= start < (b or start + 1))
                for _, start, _ in own
                if since <= start <= (until or start)
            )
            yield [path for path in paths if path[-1].endswith(("up", "mlp.0"))]


def test_compiled_code_has_the_eager_paths_and_leaves_nothing_that_runs(capture, tmp_path):
    users, ours = tmp_path / "cache", tmp_path / "cache_tracefold"
    cache = f"TORCHINDUCTOR_CACHE_DIR={users}"
    receipt, [ranges] = capture(command=f"{cache} python compiled_layers.py {' '.join(WAYS)}")
    eager, *others = paths_by_step(ranges)
    assert eager[0] == ("Net", "blocks.0", "blocks.0.up")
    assert eager[-1] == ("backward", "Net", "blocks.0", "blocks.0.up")
    assert others == [eager] * (2 * len(WAYS) - 1)
    assert not receipt.notes

    assert not [path for path in users.rglob("*") if path.is_file()]
    generated = [path.read_text() for path in ours.rglob("*.py")]
    assert any("tracefold kernel" in code for code in generated)
    names = (node for code in generated for node in ast.walk(ast.parse(code)))
    assert not [each for each in names if isinstance(each, ast.Name) and "tracefold" in each.id]

    source = Path("compiled_layers.py").read_text().splitlines()

    def code_at(line):
        return source[int(line.partition("(")[2].partition(")")[0]) - 1].strip()

    told = [json.loads(text) for text in named(ranges, "tracefold compilation ")]
    assert [(each["kind"], code_at(each["line"])) for each in told] == [
        ("recompilation", "def forward(self, x):"),
        ("break", "torch._dynamo.graph_break()"),
    ]
    assert told[0]["step"] == 3
    lines = {code_at(line) for line in named(ranges, "tracefold line ") if line}
    assert {"x = self.up(x)", "optimizer.step()"} <= lines


@pytest.mark.parametrize(
    ("program", "kind"), [("warm_up_and_train", "train"), ("infer_without_modules", "forward")]
)
def test_compiled_functions_that_only_warm_up_are_not_traced(capture, program, kind):
    _, [ranges] = capture(command=f"python awkward.py {program}", steps={"skip": 8, "take": 5})
    assert {step.split()[0] for step in steps(ranges)} == {kind}

"""Unchanged programs under the real nsys: how the annotator gets in, and `steps`."""

import json
import os
import shutil
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.capturing import lines, named, steps
from support.tools import ROOT, require

from tracefold.capture.plan import planned_captures
from tracefold.config.model import parse_config
from tracefold.core.errors import InputError
from tracefold.core.yamlfile import read_yaml
from tracefold.traces.nsys.read import read_nsys

pytestmark = pytest.mark.usefixtures("programs")


def test_a_program_in_a_clean_container_keeps_its_ranges_sitecustomize_and_losses(capture):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import builtins; builtins.customized = __file__")
    keys = {
        "prefix": 'env -i PATH="$PATH" PYTHONPATH=site',
        "command": "python -c 'print(customized)' > customized; python training.py 3 --workers",
    }
    receipt, [ranges] = capture(**keys)
    assert steps(ranges) == ["train 0", "train 1", "train 2"]
    paths = [name for name in named(ranges, "tracefold range ") if name != "garbage collection"]
    forward, backward = ["Sequential", "0", "1", "2"], ["backward", "Sequential", "2", "1", "0"]
    assert paths == 3 * ["data loader", *forward, *backward, "optimizer"] + ["data loader"]
    first = {text.split()[-1]: (start, end) for text, start, end in reversed(ranges)}
    assert first["0"][0] < first["mine"][0] < first["1"][0] < first["mine"][1] < first["1"][1]
    assert receipt.notes == {}
    assert lines("customized") == [str(Path("site/sitecustomize.py").absolute())]

    _, [ranges] = capture(**keys, annotate=False)
    assert [text for text, _, _ in ranges] == 3 * ["mine"]
    assert lines("losses0")[:3] == lines("losses0")[3:]


def test_torch_compile_makes_the_same_graphs(capture):
    receipt, [ranges] = capture(command="python compiled.py > annotated")
    capture(command="python compiled.py > plain", annotate=False)
    annotated, plain = (json.loads(lines(name)[-1]) for name in ("annotated", "plain"))
    assert annotated == plain
    assert all(plain[way]["graphs"] for way in plain if way != "warnings")
    assert steps(ranges) == [f"train {n}" for n in range(6 * 3)]
    assert ["torch.compile" in note for note in receipt.notes] == [True]
    assert named(ranges, "tracefold note ") == list(receipt.notes)


@pytest.mark.parametrize(
    ("start", "keys"),
    [
        ("spawn", {}),
        # Without `steps`, nsys would lose what a forked process has buffered when it exits.
        ("fork", {"nsys": {"flags": "--trace-fork-before-exec=true"}, "steps": {"take": 6}}),
    ],
)
def test_hugging_face_generate_in_a_worker_process(capture, start, keys):
    require(find_spec("transformers"), "transformers")
    Path("generate.py").write_text("""
import multiprocessing, sys, torch, transformers

def serve():
    sizes = dict(hidden_size=16, intermediate_size=16, num_attention_heads=2, vocab_size=16)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes))
    for batch in (2, 1):
        model.generate(torch.ones(batch, 5, dtype=torch.long), min_new_tokens=3, max_new_tokens=3)

if __name__ == "__main__":
    multiprocessing.get_context(sys.argv[1]).Process(target=serve).start()
""")
    _, [ranges] = capture(command=f"python generate.py {start}", **keys)
    kinds = [f"{kind} batch={n}" for n in (2, 1) for kind in ("prefill", "decode", "decode")]
    assert steps(ranges) == [f"{kind} {n}" for n, kind in enumerate(kinds)]
    assert named(ranges, "tracefold range ").count("model.layers.0.mlp") == 6


def test_other_programs_are_untouched(capture):
    code = "import sys; print('torch' in sys.modules, [p.split('/')[-1] for p in sys.path])"
    receipt, [ranges] = capture(command=f'python -c "{code}" > annotated')
    capture(command=f'python -c "{code}" > plain', annotate=False)
    assert lines("annotated") == lines("plain")
    assert (ranges, receipt.notes) == ([], {})


def test_a_program_with_the_marker_protocol_gets_no_more_ranges(capture):
    sizes = "--hidden 32 --heads 4 --kv-heads 2 --head-dim 8 --intermediate 48 --mlp dense"
    problem = "--batch-sizes 1 --cache-lengths 4"
    receipt, [ranges] = capture(
        command=f"python -m tracefold_workload --device cpu {sizes} {problem}"
    )
    assert (named(ranges, "tracefold step "), named(ranges, "tracefold range ")) == ([], [])
    assert receipt.notes == {}


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("PYTHONPATH=. python training.py 2", "must keep PYTHONPATH"),
        ("""python -c 'import sys; sys.modules["nvtx"] = None; import torch'""", "without NVTX"),
    ],
)
def test_the_receipt_says_why_a_program_was_not_annotated(capture, command, note):
    if "NVTX" in note and "cpu" not in version("torch"):
        pytest.skip("needs a torch without CUDA")
    receipt, [ranges] = capture(command=command)
    assert steps(ranges) == []
    assert [(note in text, ranks) for text, ranks in receipt.notes.items()] == [(True, [0])]


@pytest.mark.usefixtures("without_dynamo")
def test_steps_are_traced_and_then_every_rank_is_ended(capture, tmp_path):
    """Rank 0 evaluates first, alone, and rank 2 runs without nsys."""
    receipt, reports = capture(
        command="python training.py 100000 --evaluate; touch ended",
        world_sizes=3,
        ranks=[0, 1],
        share_gpus=True,
        steps={"skip": 2, "take": 3},
    )
    assert steps(reports[0]) == ["train 3", "train 4", "train 5", "train 6"]
    assert steps(reports[1]) == ["train 2", "train 3", "train 4", "train 5"]
    # Two more settle, and three are timed. The ranks agree on an edge to pause at.
    assert {len(lines(f"losses{rank}")) for rank in range(3)} in ({11}, {12})
    timed = [(own.untraced.is_after, len(own.untraced.steps_us["train"])) for own in receipt.ranks]
    assert timed == [(True, 3)] * 3
    # Only the extra step is observed, and its operators lie in their modules on nsys's clock.
    trace = read_nsys(tmp_path / "report_np3_rank1.nsys-rep.sqlite", Path())
    spans = [
        (trace.range_texts[text], start, end)
        for text, start, end in zip(
            trace.ranges.text, trace.ranges.start_ns, trace.ranges.end_ns, strict=True
        )
    ]
    # nsys has recorded the start of one more step, in which the ranks were ended.
    assert (len(named(reports[1], "mine")), len(named(spans, "mine"))) == (5, 4)
    [relu] = [(start + end) / 2 for text, start, end in spans if text == "aten::relu"]
    around = {text for text, start, end in spans if start < relu < end}
    assert {"tracefold step train 5", "tracefold range 1"} <= around
    assert not Path("ended").exists()
    assert receipt.notes == {}


@pytest.mark.usefixtures("without_dynamo")
def test_skipped_steps_are_timed_and_the_traced_ones_have_their_layers(capture):
    """The program has just enough steps. Each sleeps 50 ms, and one that warms up 2 s."""
    Path("sleeps.py").write_text("""
import time, torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(10):
    model(torch.ones(4)).sum().backward(), optimizer.step(), time.sleep(2 if step == 2 else 0.05)
""")
    receipt, [ranges] = capture(command="python sleeps.py", steps={"skip": 8, "take": 2})
    untraced = receipt.ranks[0].untraced
    assert not untraced.is_after
    assert [50_000 <= us < 2_000_000 for us in untraced.steps_us["train"]] == [True] * 5
    assert steps(ranges) == ["train 8", "train 9"]
    assert named(ranges, "tracefold range ").count("1") == 2 * 2  # forward and backward


@pytest.mark.usefixtures("without_dynamo")
def test_steps_wait_for_all_the_workers_of_a_rank(capture):
    torchrun = f"{sys.executable} -m torch.distributed.run --master-port $MASTER_PORT"
    _, [ranges] = capture(
        command=f"{torchrun} --nproc-per-node 2 training.py 100000",
        gpus_per_rank=2,
        steps={"skip": 1, "take": 2},
        count_work=False,
    )
    assert sorted(steps(ranges)) == ["train 1", "train 1", "train 2", "train 2"]
    # A worker runs on while nsys is stopping, which the analysis cuts off.
    until = max(end for text, _, end in ranges if text.startswith("tracefold step "))
    in_steps = [each for each in ranges if each[1] < until]
    assert named(in_steps, "tracefold range ").count("optimizer") == 4


@pytest.mark.usefixtures("without_dynamo")
def test_a_program_that_ends_among_its_steps_is_captured_with_a_note(capture):
    receipt, [ranges] = capture(command="python training.py 3", steps={"skip": 1, "take": 5})
    assert steps(ranges) == ["train 1", "train 2"]
    assert ["2 of the 5 steps" in note for note in receipt.notes] == [True]


@pytest.mark.parametrize(
    ("command", "limit_s", "message"),
    [
        ("python training.py 3", 400, "`steps` skips 3, and only 3 were seen"),
        ("true", 400, "nothing was traced. No step came"),
        ("sleep 600", 8, "(?s)its time limit of 8 s.*No step came"),
        ("python training.py 4; exit 3", 400, "exited with status 3"),
    ],
)
@pytest.mark.usefixtures("without_dynamo")
def test_steps_that_do_not_come_are_a_failure(capture, command, limit_s, message):
    with pytest.raises(InputError, match=message):
        capture(limit_s, command=command, steps={"skip": 3, "take": 2})


def example(name):
    shutil.copytree(ROOT / "examples/frameworks", "examples/frameworks")
    return read_yaml(Path(f"examples/frameworks/{name}.yaml"))["experiments"][name]


@pytest.mark.parametrize(
    ("name", "program"),
    [("vllm", "vllm"), ("sglang", "sglang/launch_server.py"), ("tensorrt_llm", "trtllm-serve")],
)
def test_a_servers_example_traces_the_requests_after_warm_up(capture, monkeypatch, name, program):
    """drive.py sends 1 + 8 + 32 requests twice."""
    Path(program).parent.mkdir(exist_ok=True)
    Path(program).write_text(f"#!{sys.executable}\n{Path('server.py').read_text()}")
    Path(program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    keys = example(name)
    assert keys["nsys"]["capture_range"] == "cudaProfilerApi"
    keys["nsys"]["capture_range"] = "profiled"
    if name == "tensorrt_llm":
        require(shutil.which("mpirun"), "Open MPI")
        monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
        monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
        keys["environment"] = dict.fromkeys(keys["environment"], "42-82")
    _, [ranges] = capture(**keys)
    assert named(ranges, "request ") == [str(n) for n in range(42, 83)]


def test_a_server_that_does_not_start_fails_the_capture(capture):
    command = "python examples/frameworks/drive.py -- false"
    with pytest.raises(InputError, match="The server exited with status 1"):
        capture(**example("vllm") | {"command": command})


def test_the_megatron_example_takes_whole_iterations(capture):
    Path("Megatron-LM").mkdir()
    shutil.copy("pretrain_gpt.py", "Megatron-LM")
    _, [ranges] = capture(**example("megatron") | {"world_sizes": 1})
    assert steps(ranges) == ["train 10", "train 11", "train 12", "train 13"]
    names = named(ranges, "tracefold range ")
    assert [names.count(name) for name in ("Sequential", "backward", "optimizer")] == [16, 8, 4]


@pytest.mark.parametrize("folder", ["pytorch", "frameworks"])
def test_the_examples_can_be_planned(folder):
    paths = sorted((ROOT / "examples" / folder).glob("*.yaml"))
    assert paths
    assert all(planned_captures(parse_config(read_yaml(path), path.name)) for path in paths)

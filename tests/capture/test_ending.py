"""How `steps` ends a program, under the real nsys. Expected counts are read off programs/."""

import os
import random
from pathlib import Path

import pytest
from support.capturing import lines, steps

pytestmark = pytest.mark.usefixtures("programs", "without_dynamo")

STEPS = {"skip": 2, "take": 3}
# The docs' promise. Of these seconds, nsys takes about four to stop and to write its report.
OVER_WITHIN_S = 15


def load(path):
    import torch

    return torch.load(path)


def crowding():
    """How many times longer work takes than on a machine with a core for each process."""
    return max(1, os.getloadavg()[0] / os.cpu_count())


def made(*names):
    return [name for name in names if Path(name).exists()]


def test_a_save_in_a_thread_finishes_and_nested_wrappers_only_clean_up(capture, monkeypatch):
    monkeypatch.delenv("TESTS_WITHOUT_DYNAMO")
    Path("inner.sh").write_text("""
exec > >(tee inner.log)
mkdir lock
trap 'echo interrupted' INT
trap 'cp last.pt copy.pt; rmdir lock; echo cleaned' EXIT
(python save_in_background.py; touch subshell) || touch or
touch inner
""")
    Path("middle.py").write_text("""
import os, time
from multiprocessing import Manager, shared_memory
memory, results = shared_memory.SharedMemory(create=True, size=1), Manager().dict()
try:
    os.system("bash inner.sh; touch sh")
    open("middle", "w")
finally:
    time.sleep(0.5)  # in which multiprocessing's helpers would exit, if they were interrupted
    memory.unlink(), results.clear()
    open("finally", "w")
""")
    command = "trap 'touch trap' EXIT; timeout 300 python middle.py || true; touch outer"
    receipt, _ = capture(command=command, steps=STEPS)
    assert list(load("last.pt")) == list(load("copy.pt")) == ["weight", "bias"]
    assert len(lines("metrics.csv")) == 2 + 3 + 1 + 2 + 3  # Five more for the untraced time.
    assert lines("inner.log") == ["interrupted", "cleaned"]
    assert made("finally", "trap") == ["finally", "trap"]
    assert made("lock", "subshell", "or", "inner", "sh", "middle", "outer") == []
    assert receipt.notes == {}


def test_a_child_that_saves_to_its_output_is_waited_for_and_a_monitor_is_not(capture):
    monitor = "while :; do date >&3; sleep 0.2; done 3> monitor.csv &"
    command = f"{monitor} python awkward.py save_through_a_shell"
    receipt, _ = capture(150, command=command, steps=STEPS)
    assert lines("saved") == ["1", "2", "3"]
    assert receipt.notes == {}


def test_a_rank_that_validates_alone_and_then_saves(capture):
    receipt, [ranges] = capture(
        command="python rank0_validates.py", world_sizes=2, ranks=0, steps=STEPS
    )
    assert steps(ranges) == ["train 2", "forward 3", "train 4", "train 5", "train 6"]
    assert list(load("last.pt")) == ["module.weight", "module.bias"]
    assert receipt.notes == {}


def test_no_stage_of_a_pipeline_stops_while_another_is_in_a_timed_step(capture, tmp_path):
    receipt, reports = capture(
        command="python receive_first.py",
        world_sizes=3,
        ranks=[0, 2],
        share_gpus=True,
        steps=STEPS,
        count_work=False,
    )
    for ranges in reports:
        assert steps(ranges) == ["train 2", "train 3", "train 4"]
        # Each still had its peers after its last timed step, for both of the next micro-batches.
        texts = [text for text, _, _ in ranges]
        assert texts[texts.index("tracefold after steps") :].count("tracefold range backward") >= 2
    assert receipt.notes == {}


@pytest.mark.parametrize(
    ("world_size", "way"),
    [(1, "daemon"), (1, "process"), (2, "collective"), (3, "thread"), (4, "foreground")],
)
def test_every_save_loads_wherever_the_steps_end(capture, world_size, way):
    draw = random.Random(f"{world_size} {way}")
    skip, take, every = draw.randrange(4), draw.randrange(1, 5), draw.randrange(1, 4)
    # The ranks count differently, and learn at different steps that all have theirs.
    apart = f"--head-start {draw.randrange(1, 3)} --late-files" if way == "collective" else ""
    receipt, _ = capture(
        command=f"python saver.py {way} {every} {apart}; touch uploaded",
        world_sizes=world_size,
        ranks=draw.randrange(world_size),
        share_gpus=True,
        steps={"skip": skip, "take": take},
        count_work=draw.random() < 0.5,
    )
    over_s = next(Path("captures").rglob("receipt.json")).stat().st_mtime
    logs = [lines(f"steps{rank}") for rank in range(world_size)]
    [taken] = {len(log) for log in logs}
    assert taken >= skip + take
    for rank in range(world_size):
        for step in range(0, taken, every):
            assert list(load(f"rank{rank}_step{step}.pt")) == ["weight", "bias"]
        assert len(made(f"finally{rank}", f"exited{rank}")) == 2
    assert (made("overwritten", "uploaded"), receipt.notes) == ([], {})
    assert over_s - float(logs[0][-1]) < OVER_WITHIN_S * crowding()


def test_a_launcher_kills_no_worker_that_is_slower_to_clean_up(capture):
    receipt, _ = capture(command="python awkward.py spawn", steps=STEPS)
    # The parent takes one step. Nobody waits for its others, nor it for workers that are through.
    taken_s = Path("finally").stat().st_mtime - Path("stepping0").stat().st_mtime
    assert taken_s < 2 * OVER_WITHIN_S * crowding()
    assert len(made("finally0", "finally1", "finally")) == 3
    assert made("uploaded") == []
    assert receipt.notes == {}


def test_ranks_that_only_wait_are_forced_with_their_logs_whole(capture):
    receipt, _ = capture(
        command="python awkward.py stuck_on_a_peer", world_sizes=2, ranks=0, steps=STEPS
    )
    assert [("by force" in note, ranks) for note, ranks in receipt.notes.items()] == [
        (True, [0, 1])
    ]
    assert len(lines("log0")) == len(lines("log1")) >= 2 + 3 + 1


def test_a_clean_up_that_a_failed_collective_began_is_not_interrupted(capture):
    capture(command="python awkward.py shorter_shard", world_sizes=2, ranks=0, steps=STEPS)
    assert len(made("finally0", "finally1")) == 2


def test_a_program_that_catches_everything_does_not_run_to_its_final_save(capture):
    receipt, _ = capture(command="python awkward.py catch_everything", steps=STEPS)
    assert ["by force" in note for note in receipt.notes] == [True]
    assert made("saved") == []


def test_a_server_is_ended_when_no_request_comes_and_only_one_step_was_counted(capture):
    command = "python awkward.py serve_on_a_thread"
    _, [ranges] = capture(command=command, steps={"take": 3 + 8})
    assert steps(ranges) == [f"forward {n}" for n in range(3 + 8)]
    [(since, until)] = [span for text, *span in ranges if text == "tracefold observed"]
    inside = [each for each in ranges if since < each[1] < until]
    assert steps(inside) == ["forward 2"]
    assert made("finally") == ["finally"]


@pytest.mark.parametrize(("kind", "first"), [("any", "forward 2"), ("train", "train 22")])
def test_a_model_that_embeds_the_data_before_the_training(capture, kind, first):
    command = "python awkward.py embed_and_train"
    receipt, [ranges] = capture(command=command, steps=STEPS | {"kind": kind})
    assert steps(ranges)[0] == first
    assert ["kind: train" in note for note in receipt.notes] == [True] * (kind == "any")

"""Advice fits the program and the evidence. The programs are synthetic, with one fault each."""

import re

import pytest
from support.program import Simulation
from support.reports import edited
from support.tools import sample

TORCH, CUPY, OPENACC = "void at::native::add_kernel()", "cupy_add__float64", "solve_235_gpu"
PYTORCH_ONLY = re.compile(r"torch|\.item\(|\.cpu\(|pin_memory|non_blocking|num_workers|PYTORCH")


class Program(Simulation):
    def do_bare(self, us):
        self.now_ns += 1000 * us

    def do_call(self, where, name, us):
        with self.range(where):
            self.api(name, where, self.now_ns + 1000 * us)

    def do_copy(self, where, to, size, us):
        """From or to pageable memory, and followed by a wait."""
        start = max(self.now_ns, self.done_ns(7)) + 1000
        self.free_ns[7] = end = start + 1000 * us
        with self.range(where):
            call = self.api("cudaMemcpyAsync", where, end)
        kinds = (1, 0, 2) if to == "gpu" else (2, 2, 0)
        self.copies.append((start, end, 0, 7, call, self.process << 24, *kinds, size))
        self.do_sync(where, 7)


@pytest.fixture
def advice(report, tmp_path):
    def by_kind(kernel, *operations):
        made = Program([[*operations, *[("kernel", "net", 3, 7), ("cpu", "net", 40)] * 30]] * 6)
        made.strings[kernel] = made.strings.pop("work_net")
        table = report(made.save(tmp_path / "t.sqlite")).table("opportunities")
        texts = table.advice + " " + table.change.fillna("").astype(str)
        return texts.groupby(table.kind).agg(" ".join)

    return by_kind


@pytest.mark.parametrize("kernel", [TORCH, CUPY, OPENACC])
def test_only_pytorch_is_told_of_pytorch(advice, kernel):
    found = advice(
        kernel,
        ("call", "make", "cudaMalloc", 500),
        ("copy", "send", "gpu", 10_000_000, 2000),
        ("call", "drop", "cudaFree", 500),
        ("cpu", "dataloader", 3000),
    )
    others = advice(kernel, ("kernel", "net", 900, 7), ("copy", "log", "host", 4, 1))
    texts = [*found[["allocator", "copy", "transfer", "host"]], *others[["sync", "graphs"]]]
    assert {bool(PYTORCH_ONLY.search(text)) for text in texts} == {kernel == TORCH}


@pytest.mark.parametrize(
    ("name", "loads"),
    [
        ("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", True),
        ("train_dataloader", True),
        ("write_metadata", False),
        ("batch_to_device", False),
        ("data copy in", False),
    ],
)
def test_workers_are_only_for_a_loader(advice, name, loads):
    assert ("num_workers" in advice(TORCH, ("cpu", name, 3000))["host"]) == loads


@pytest.mark.parametrize(
    ("calls", "emptied"),
    [
        (["cudaMalloc", "cudaFree"], True),
        (["cudaMalloc"], False),
        (["cudaHostAlloc", "cudaFreeHost"], False),
    ],
)
def test_the_cache_is_blamed_only_where_gpu_memory_is_freed(advice, calls, emptied):
    found = advice(TORCH, *(("call", "batch", name, 900) for name in calls))
    assert ("empty_cache" in found["allocator"]) == emptied


def test_a_free_of_nothing_empties_no_cache(advice):
    found = advice(TORCH, ("call", "batch", "cudaMalloc", 900), ("call", "batch", "cudaFree", 2))
    assert "empty_cache" not in found["allocator"]


@pytest.mark.parametrize(
    ("wait", "word"),
    [
        (("copy", "log", "host", 4, 1), ".item()"),
        (("copy", "log", "gpu", 4, 1), "non_blocking"),
        (("sync", "log", None), "synchronize()"),
    ],
)
def test_a_sync_is_told_by_what_it_waits_for(advice, wait, word):
    text = advice(TORCH, ("kernel", "net", 900, 7), wait)["sync"]
    assert [w for w in (".item()", "non_blocking", "synchronize()") if w in text] == [word]


@pytest.mark.parametrize(("where", "is_logged"), [("log", True), ("net", False)])
def test_a_value_that_is_read_among_gemms_is_not_taken_for_logging(advice, where, is_logged):
    work = ("kernel", "net", 900, 7), ("copy", where, "host", 4, 1)
    assert ("detach" in advice("at::native::gemm_kernel()", *work)["sync"]) == is_logged


@pytest.mark.parametrize(
    ("following", "word"),
    [(("copy", "", "gpu", 10**6, 50), "num_workers"), (("kernel", "cudnn_sdpa", 5, 7), "cudnn")],
)
def test_what_is_launched_next_tells_work_under_no_range(advice, following, word):
    text = advice(TORCH, ("bare", 3000), following)["host"]
    assert [w for w in ("num_workers", "cudnn") if w in text] == [word]


@pytest.mark.parametrize(
    ("name", "words"), [("lightning", ["num_workers", "pin_memory"]), ("bert", ["reduce-overhead"])]
)
def test_the_first_line_to_write_is_the_one_that_measured_best(report, nsys, name, words):
    """With those, the steps went from 120.3 to 15.2 ms, and from 10.9 to 2.44."""
    change = report(sample(f"traces/zoo/{name}")).table("opportunities").change[0]
    assert all(word in change for word in words)


def test_no_graph_loads_a_batch_and_its_line_leaves_out_the_optimizer(report, tmp_path):
    def graphs(first, last):
        launches = [[("kernel", where, 3, 7), ("cpu", where, 40)] * 15 for where in ("net", last)]
        made = Program([[("cpu", first, 400), *launches[0], *launches[1]]] * 6)
        made.strings[TORCH] = made.strings.pop("work_net")
        table = report(made.save(tmp_path / f"{first}.sqlite")).table("opportunities")
        return table.set_index("kind").loc["graphs"]

    plain, training = graphs("python", "head"), graphs("dataloader", "optimizer")
    assert training.predicted_us >= 400 > 2 * plain.predicted_us
    assert "capturable" in training.advice and "capturable" not in plain.advice


def test_a_lone_step_that_may_be_start_up_does_not_lead(report, tmp_path):
    made = Program([[("kernel", "set-up", 1, 7)]])
    for number, name in enumerate(["prefill", *["decode"] * 9]):
        with made.range(f"{name} {number}"):
            made.do_kernel("norm", 100, 7)
            made.do_bare(90_000 * (name == "prefill"))
            made.do_kernel("gemm", 300, 7)
    outcome = report(made.save(tmp_path / "t.sqlite"), "--step", r"(prefill|decode) \d")
    assert outcome.out.startswith("decode") and "start-up" in outcome.said("opportunity")


@pytest.mark.parametrize(("reads", "is_told"), [(1, False), (6, True)])
def test_a_graph_cannot_hold_the_reading_of_results(advice, reads, is_told):
    text = advice(TORCH, *[("kernel", "net", 3, 7), ("copy", "route", "host", 4, 1)] * reads)
    assert ("does 6 times" in text["graphs"]) == is_told


def test_a_loader_is_told_how_much_faster_it_must_be(advice):
    waits = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
    # The rest of the step is 30 launches of 42 µs.
    assert "min(5 * workers, cores)" in advice(TORCH, ("cpu", waits, 4 * 30 * 42))["host"]


@pytest.mark.parametrize(
    ("blocks", "time_us", "is_told"), [(1, 5000, True), (264, 5000, False), (1, 20, False)]
)
def test_a_long_kernel_of_one_block_is_named(report, tmp_path, blocks, time_us, is_told):
    made = Program([[("kernel", "net", time_us, 7), ("sync", "net", None)]] * 6)
    made.strings[OPENACC] = made.strings.pop("work_net")
    sizes = {"gridX": blocks, "gridY": 1, "gridZ": 1, "blockX": 32, "blockY": 1, "blockZ": 1}
    add = "ALTER TABLE CUPTI_ACTIVITY_KIND_KERNEL ADD {} INT DEFAULT {};".format
    sql = "".join(add(*each) for each in sizes.items())
    (tmp_path / "in").mkdir()
    outcome = report(edited(made.save(tmp_path / "t.sqlite"), tmp_path / "in", sql))
    table = outcome.table("opportunities").set_index("kind")
    assert ("grid" in table.index) == is_told
    if is_told:
        assert OPENACC in table.advice["grid"] and "block 32×1×1" in table.advice["grid"]
        assert "independent" in table.change["grid"] and "grid saves up to" in outcome.out


def test_a_plan_for_the_host_ends_no_lower_than_the_kernels(report, tmp_path):
    """The middle steps, which are replayed, have the shortest kernels. The mean is 17 µs."""

    def step(kernel_us):
        launches = [("kernel", "net", kernel_us, 7), ("cpu", "net", 40)] * 30
        return [("cpu", "load", 2000), *launches, ("sync", "log", None)]

    made = Program([step(us) for us in [25] * 30 + [1] * 30 + [25] * 30])
    plan = report(made.save(tmp_path / "t.sqlite")).table("plan")
    assert len(plan) > 1 and plan.predicted_us.min() == pytest.approx(30 * 17, rel=0.02)

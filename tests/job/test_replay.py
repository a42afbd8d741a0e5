"""Idle causes, opportunities and what-ifs: against measured fixes, and against a simulation."""

import json
import random
from functools import cache

import pytest
from support.program import Simulation
from support.reports import edited, run_report, trace
from support.tools import sample

from tracefold import api
from tracefold.cli.main import main


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    """One for each trace, so that it is exported once."""
    return cache(lambda name: tmp_path_factory.mktemp("replay"))


@pytest.fixture
def analysed(folder_of, nsys):
    return lambda name: run_report(sample(name), folder=folder_of(name))


def causes(name):
    return [f"traces/causes/{name}.nsys-rep", f"traces/causes_kineto/{name}.json.gz"]


@pytest.mark.parametrize(
    ("name", "kind", "path"),
    [
        *((name, "sync", "log") for name in causes("item") + causes("loader")),
        *((name, "sync", "grad_norms") for name in causes("syncs")),
        (causes("gc")[0], "host", "cleanup"),
        (causes("pageable")[0], "copy", "data"),
        (causes("empty_cache")[0], "allocator", "cleanup"),
        (causes("tiny")[0], "graphs", ""),
        ("public/kineto/resnet_workers_0", "host", "enumerate(DataLoader)"),
        ("public/kineto/overlapping_steps.json.gz", "copy", "## sparse_data_dist ##"),
    ],
)
def test_the_first_opportunity_is_the_known_fault(name, kind, path, analysed):
    outcome = analysed(name)
    table = outcome.table("opportunities").astype({"path": object}).fillna({"path": ""})
    assert table.kind[0] == kind and table.path[0].startswith(path)
    assert table[table.gain_low_us.isna() & ~table.upper_bound].gain_us.is_monotonic_decreasing
    # An upper bound comes after the warnings about the figures.
    first = outcome.findings("opportunity" if table.upper_bound[0] else None)[0]
    assert table.advice[0] in first["text"]
    idle, totals = outcome.table("idle"), outcome.table("totals")
    assert idle.groupby("problem").idle_us.sum().tolist() == pytest.approx(totals.idle_us.tolist())


def test_the_findings_and_the_terminal_give_the_fixes_in_one_order(analysed):
    """Named gains of a few percent come before a roof row of 22%."""
    outcome = analysed("traces/ladder/compile")
    table, terminal = outcome.table("opportunities"), " ".join(outcome.out.split())
    assert table.kind[0] != "roof" == table.kind[table.gain_us.idxmax()]
    stored = outcome.said("opportunity")
    for text, shown in ((stored, table.advice), (terminal, table.advice.str[1:][:2])):
        places = list(map(text.index, shown))
        assert places == sorted(places)


@pytest.mark.parametrize("name", causes("loader"))
def test_the_loader_is_charged_its_sleep(name, analysed):
    outcome = analysed(name)
    first = outcome.table("idle").iloc[0]
    assert (first.cause, first.path) == ("host", "data")
    assert first.idle_us == pytest.approx(15_400, rel=0.02)
    assert outcome.table("opportunities").path.tolist()[:2] == ["log", "data"]


@pytest.mark.parametrize("name", [*causes("clean"), causes("hidden_loader")[0]])
def test_a_healthy_step_gets_no_warning(name, analysed):
    outcome = analysed(name)
    assert {finding["severity"] for finding in outcome.findings()} == {"info"}
    assert "data" not in set(outcome.table("opportunities").path)


@pytest.mark.parametrize(
    ("name", "changes", "like"),
    [
        ("causes/item", {"no_sync": "log"}, "clean"),
        ("causes/loader", {"host": {"data": 0}}, "item"),
        ("causes/loader", {"no_sync": "log"}, 41_200),  # hidden_loader, but for its first step
        ("causes/gc", {"host": {"cleanup": 0}}, "item"),
        ("causes/syncs", {"no_sync": ["nan_check", "grad_norms"]}, "clean"),
        *(("whatif/streams", {"gpu": {n: 0.5}}, f"half_{n}") for n in ("stem", "main", "side")),
        ("whatif/eager", {"graphs": True}, 268),  # the graph's Total
    ],
)
def test_a_prediction_against_the_measured_fix(name, changes, like, folder_of, nsys):
    source = sample(name := f"traces/{name}.nsys-rep")
    measured_us = json.loads(source.with_name("truth.json").read_text()).get(like, like)
    (row,) = api.whatif(source, output=folder_of(name), **changes).itertuples()
    assert row.predicted_us == pytest.approx(measured_us, rel=0.03)
    assert row.replayed_us == pytest.approx(row.step_us, rel=0.01)


@pytest.mark.parametrize(("name", "measured_us"), [("pageable", 44_982), ("empty_cache", 41_733)])
def test_an_opportunity_against_the_measured_fix(name, measured_us, analysed):
    table = analysed(causes(name)[0]).table("opportunities")
    assert table.predicted_us[0] == pytest.approx(measured_us, rel=0.03)


def test_a_sync_is_named_by_its_line_of_source(analysed):
    assert "at plain.py(" in analysed("traces/plain/llama.json.gz").said("opportunity")


def test_the_critical_path_leaves_out_the_shorter_stream(analysed):
    times = (
        analysed("traces/whatif/streams.nsys-rep").kernels.groupby("path").sum(numeric_only=True)
    )
    assert times.critical_us["side"] == 0
    assert times.critical_us.drop("side").tolist() == pytest.approx(
        times.mean_us.drop("side").tolist(), rel=0.01
    )


def random_step(rng):
    operations = [("kernel", "a", 30, 7)]
    for _ in range(rng.randint(5, 40)):
        where, (stream, other) = rng.choice("abc"), rng.sample([7, 8, 9], 2)
        choices = [("cpu", where, rng.randint(1, 200)), ("wait", stream, other)]
        choices += [("kernel", where, rng.randint(1, 150), stream)] * 4
        choices += [("sync", where, rng.choice([stream, None]))] * (rng.random() < 0.3)
        operations.append(rng.choice(choices))
    return operations + [("kernel", where, 10, 7) for where in "abc" * 10]


@pytest.mark.parametrize("seed", range(50))
def test_random_programs_against_the_simulation(seed, tmp_path):
    rng = random.Random(seed)
    steps = [random_step(rng)] * 5 if seed % 2 else [random_step(rng) for _ in range(5)]
    changes = {
        "gpu": {rng.choice("abc"): rng.choice([0.1, 0.5, 3])},
        "host": {rng.choice("abc"): rng.choice([0.1, 0.5, 3])},
        "no_sync": rng.sample("abc", rng.randrange(3)),
    }
    source = Simulation(steps).save(tmp_path / "t.sqlite")
    # To unblock a range without a sync is an error.
    synced = {where for what, where, *_ in steps[-1] if what == "sync"}
    changes["no_sync"] = [where for where in changes["no_sync"] if where in synced]
    terms = changes | {"gpu": {f"{name}.work": f for name, f in changes["gpu"].items()}}
    how = {"step": "^step", "warmup_times": 0}
    (row,) = api.whatif(source, output=tmp_path / "out", **terms, **how).itertuples()
    assert row.replayed_us == pytest.approx(Simulation(steps).step_us, rel=1e-6)
    assert row.predicted_us == pytest.approx(Simulation(steps, **changes).step_us, rel=1e-3)


def test_waits_that_the_trace_lacks_are_inferred_and_said_to_be(tmp_path, capsys):
    step = [("kernel", "a", 100, 7), ("wait", 8, 7), ("kernel", "b", 300, 8), ("wait", 7, 8)]
    source = Simulation([step] * 5).save(tmp_path / "t.sqlite", records_waits=False)
    assert main(["whatif", str(source), "--gpu", "b.work=0.5", "-o", str(tmp_path / "out")]) == 0
    assert "402.0 µs → 252.0 µs" in (said := capsys.readouterr().out) and "inferred" in said


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gpu", "nothing=0.5"], "'nothing' selects nothing"),
        (["--host", "forwards=0"], "mean 'forward'"),
        (["--host", "forward=-1"], "0 or more"),
        (["--ranks", "7-3"], "no list of ranks"),
        (["--ranks", "3"], "no trace is of rank 3"),
    ],
)
def test_a_mistaken_change_predicts_nothing(flags, cause, tmp_path, capsys):
    assert main(["whatif", str(trace("train_plain")), *flags, "-o", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "whatif.csv").exists()


def test_a_trace_without_launches_is_declined(tmp_path, capsys):
    source = edited(trace("train_plain"), tmp_path, "DELETE FROM CUPTI_ACTIVITY_KIND_RUNTIME")
    assert main(["whatif", str(source), "--graphs", "-o", str(tmp_path / "out")]) == 2
    assert "no launch in the trace" in capsys.readouterr().err
    assert api.load(tmp_path / "out").kernels().critical_us.isna().all()


def test_a_diff_names_the_idle_cause(analysed, tmp_path, capsys):
    base, new = (analysed(causes(name)[0]).folder for name in ("item", "loader"))
    assert main(["diff", str(base), str(new), "-o", str(tmp_path)]) == 0
    assert "outside CUDA under data" in capsys.readouterr().out
    first = api.diff(api.load(base), api.load(new)).idle.iloc[0]
    assert first.change_us == pytest.approx(58_031 - 42_829, rel=0.02)  # by the host's clock

"""Jobs fit their inputs: their command, their workers, and what they ask Slurm for."""

import gzip
from operator import itemgetter
from types import SimpleNamespace

from support.reports import trace
from support.synthetic_torch import SyntheticProfile
from support.workflow import Project

from tracefold.config.model import Config
from tracefold.core import memory
from tracefold.core.memory import Needs
from tracefold.scheduling import slurm
from tracefold.scheduling.resources import cpu_resources
from tracefold.traces.needs import fitting_workers, needs_of
from tracefold.workflow.analysis import AnalysisJobs


def sparse(path, size):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)
    return path


def test_a_shard_whose_paths_pass_the_limit_of_a_commands_word(tmp_path):
    folder = tmp_path.joinpath(*["long" * 60] * 14)
    made = SyntheticProfile()
    made.kernel("work", 5)
    for rank in range(40):
        made.save(folder / f"report_np40_rank{rank}.json")
    assert 40 * len(str(folder)) > 2**17
    project = Project(tmp_path, {"experiments": {"e": {"traces": str(folder)}}}).run()
    assert len(project.results("e").table("coverage")) == 40


def test_jobs_ask_for_what_their_traces_need_unless_the_config_says(tmp_path):
    for rank in range(64):
        sparse(tmp_path / f"large/report_np64_rank{rank}.nsys-rep", 300 * 10**6)
    experiments = {
        "large": {"traces": str(tmp_path / "large")},
        "small": {"traces": str(trace("varying"))},
    }

    def asked(name, **cluster):
        config = Config.model_validate({"experiments": experiments, "cluster": cluster})
        jobs = AnalysisJobs(config)
        (shard,) = jobs.experiments[name].shards
        needs = jobs.needs(SimpleNamespace(experiment=name, shard=shard))
        return itemgetter("mem_mb", "runtime")(cpu_resources(config, needs=needs))

    assert asked("small") == (2048, 30)
    # A report of 25 MB takes about 230 MB and 4 s. Four workers share the 64 reports.
    memory_mb, minutes = asked("large")
    assert memory_mb > 4 * 12 * 230 and minutes > 64 * 12 * 4 / 60
    assert asked("large", analysis_memory_gb=3, analysis_time="10m") == (3072, 10)


def test_a_guess_stays_within_the_partitions_time_limit(monkeypatch):
    nodes = slurm.parse_nodes("cpu*|(null)|8|64000|2:00:00|4|idle|none")
    monkeypatch.setattr(slurm, "all_nodes", lambda: nodes)
    monkeypatch.setattr(slurm, "objection", lambda *_: None)
    config = Config.model_validate({"experiments": {"e": {"traces": "."}}})
    asked = [cpu_resources(config, True, Needs(0, seconds))["runtime"] for seconds in (360, 10**5)]
    assert asked == [60, 120]


def test_workers_are_as_many_as_the_memory_holds(tmp_path, monkeypatch):
    traces = [sparse(tmp_path / f"{rank}.json", 10**9) for rank in range(8)]
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Free", (), {"available": 10**11}))
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.delenv("SLURM_MEM_PER_NODE", raising=False)
    assert [fitting_workers(traces, most) for most in (1, 6, 16)] == [1, 6, 8]
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4500")
    assert fitting_workers(traces, 16) == 3
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    assert fitting_workers(traces, 16) == 1


def test_a_gzip_counts_as_unpacked(tmp_path):
    content = " ".join(map(str, range(100_000))).encode()
    (tmp_path / "t.json").write_bytes(content)
    (tmp_path / "t.json.gz").write_bytes(gzip.compress(content, 1))
    assert needs_of([tmp_path / "t.json.gz"]) == needs_of([tmp_path / "t.json"])

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.capturing import Project, exported
from support.tools import require

from tracefold.capture.plan import planned_captures
from tracefold.capture.record import Conditions, record
from tracefold.config.model import parse_config


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A project as the working directory, on a machine with two fake GPUs of its own."""
    folder = tmp_path / "a 100% odd 'folder'"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(f"GPU-{os.getpid()}-{i}" for i in "ab"))
    return Project(folder)


@pytest.fixture
def plan():
    def planned(**experiment):
        experiments = {"mine": {"command": "python train.py"} | experiment}
        return planned_captures(parse_config({"experiments": experiments}, "config.yaml"))

    return planned


@pytest.fixture
def programs(here, nsys, monkeypatch):
    require(find_spec("torch"), "torch")
    shutil.copytree(Path(__file__).parent / "programs", ".", dirs_exist_ok=True)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture
def without_dynamo(monkeypatch):
    """See support/startup/without_dynamo.py."""
    monkeypatch.setenv("TESTS_WITHOUT_DYNAMO", "1")


@pytest.fixture
def capture(plan, nsys, tmp_path):
    """Captures an experiment. Returns its receipt, and each report's ranges as they started."""

    def run(limit_s=400, **keys):
        [planned] = plan(**keys)
        shutil.rmtree("captures", ignore_errors=True)
        receipt = record(planned, Conditions("local", limit_s, None), None)
        assert {path.suffix for path in planned.folder.iterdir()} == {".json", ".log", ".nsys-rep"}
        return receipt, list(map(ranges, planned.traces))

    def ranges(report):
        exported(report, nsys, tmp_path)
        with closing(sqlite3.connect(tmp_path / f"{report.name}.sqlite")) as database:
            if not database.execute("PRAGMA table_info(NVTX_EVENTS)").fetchall():
                return []
            return database.execute(
                "SELECT ifnull(text, value), start, end FROM NVTX_EVENTS "
                "LEFT JOIN StringIds ON id = textId WHERE ifnull(text, value) > '' ORDER BY start"
            ).fetchall()

    return run

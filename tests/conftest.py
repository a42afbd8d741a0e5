import os

import hypothesis
import pytest
from support import slurm
from support.reports import run_report
from support.tools import ROOT, require

from tracefold.core.errors import InputError
from tracefold.traces.nsys.locate import find_nsys

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

cluster = pytest.fixture(scope="session")(slurm.running_cluster)

DRAWING = (
    "benchmarks/",
    "efficiency/",
    "cli/test_exit",
    "workflow/test_faults",
    "workflow/test_installed",
)

# The longest first, so that the workers end together. Those that mostly wait, for nsys or Slurm,
# take turns with those that compute, so that no core idles.
LONG = (
    "capture/test_ending",
    "workflow/test_reruns",
    "capture/test_annotated_capture",
    "workflow/test_stale",
    "capture/test_slurm_sites",
    "diff/",
    "capture/test_local",
    "workflow/",
    "capture/test_slurm_failures",
    "report/",
    "capture/test_slurm_sweep",
    "steps/",
    "profile/",
    "capture/",
    "benchmarks/",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(f"tests/{part}") for part in LONG])


@pytest.fixture(scope="session", autouse=True)
def own_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("PYTHONPATH", str(ROOT / "tests/support/startup"), prepend=os.pathsep)
        yield


@pytest.fixture(scope="module", autouse=True)
def no_figure_where_none_is_looked_at(request):
    """A roofline takes five times as long to draw as the rest of a small report."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.nodeid.removeprefix("tests/").startswith(DRAWING):
            patch.setattr("tracefold.efficiency.layers.output.write_figures", lambda *_: [])
            patch.setenv("TESTS_WITHOUT_FIGURES", "1")
        yield


@pytest.fixture(scope="session")
def nsys():
    try:
        return find_nsys()
    except InputError:
        return require(None, "nsys")


@pytest.fixture
def report(tmp_path_factory):
    """Runs `tracefold report` into a new folder, and checks its exit status."""

    def run(*arguments, status=0, folder=None):
        outcome = run_report(*arguments, folder=folder or tmp_path_factory.mktemp("results"))
        assert outcome.status == status, outcome.err
        return outcome

    return run

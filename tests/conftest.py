import hypothesis
import pytest
from support.tools import require

from tracefold.errors import InputError
from tracefold.export.locate import find_nsys

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def nsys():
    try:
        return find_nsys()
    except InputError:
        return require(None, "nsys")

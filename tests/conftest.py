import os
import shlex
import tempfile
from pathlib import Path

import pytest

os.environ["NSMGEN_VERIFY"] = "1"  # every pass checks its result


def pytest_configure(config):
    """One empty cache for the whole run; xdist's workers inherit it through the environment."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="nsmgen-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["NSMGEN_CACHE_DIR"] = folder.name


@pytest.fixture
def quick_cc(monkeypatch):
    """C is compiled without optimisation, for tests that build a great deal of it."""
    monkeypatch.setenv("CC", shlex.quote(str(Path(__file__).with_name("quick-cc"))))


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    return request.param

import gc
import os
import shutil
import tempfile

import pytest
from sampling import QUICK_CC

os.environ["NSMGEN_VERIFY"] = "1"  # every pass checks its result


def pytest_configure(config):
    """One empty cache for the whole run; xdist's workers inherit it through the environment."""
    gc.set_threshold(50_000)  # the compiler makes many small objects, and few cycles
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="nsmgen-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["NSMGEN_CACHE_DIR"] = folder.name
        if shutil.which("cc"):  # optimising would take most of the suite's time
            os.environ.setdefault("CC", QUICK_CC)
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each new process compiles nsmgen


def pytest_xdist_auto_num_workers(config):
    """Named files and tests run in this process; None leaves a whole suite to all cores."""
    return 0 if config.option.keyword or all(".py" in each for each in config.args) else None


@pytest.fixture
def optimised(monkeypatch):
    """C is compiled as it is for a user."""
    if os.environ.get("CC") == QUICK_CC:
        monkeypatch.delenv("CC")


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    return request.param

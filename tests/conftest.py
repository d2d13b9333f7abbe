import os
import tempfile

import pytest


def pytest_configure(config):
    """One empty cache for the whole run; xdist's workers inherit it through the environment."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="nsmgen-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["NSMGEN_CACHE_DIR"] = folder.name


@pytest.fixture(params=["numpy", "c"])
def backend(request):
    return request.param

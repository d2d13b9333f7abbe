"""What keeps the suite quick: C without optimisation, and samples of long sweeps."""

import shlex
from pathlib import Path

import pytest

QUICK_CC = shlex.quote(str(Path(__file__).with_name("quick-cc")))


def sample(values, every):
    """Parameters for a test, of which all but every nth are marked `exhaustive`."""
    return [
        pytest.param(
            *value if isinstance(value, tuple) else [value],
            marks=pytest.mark.exhaustive if place % every else (),
        )
        for place, value in enumerate(values)
    ]

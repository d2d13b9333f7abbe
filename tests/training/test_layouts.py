"""Files of release 0.1.0 whose specs now store another state. The values are that release's."""

import copy
from pathlib import Path

import numpy as np
import pytest

import nsmgen

SAVED = Path(__file__).parent / "saved"
STEPS = np.arange(16.0)
U, Y = np.c_[np.sin(STEPS), np.cos(STEPS)], np.c_[np.cos(STEPS), np.sin(STEPS / 2)]
PREDICTIONS = {
    "last-undirected": [1.077765582002367, 1.2397041905095159, 1.5677978265362698],
    "copy-directed": [0.2612072746725832, 0.4064058291669308, 0.1666668091417324],
    "swap-directed": [0.31499453894725304, 0.40188030878393205, 0.14477392847452492],
}


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_tracker_goes_on_as_its_release_did(name):
    opened = nsmgen.Tracker.load(SAVED / f"measured-{name}-1.npz", backend="numpy")
    y = Y[:, : len(opened.model.module.OUTPUTS)]
    for tracker in copy.deepcopy(opened), opened:  # the copy is saved in today's layout
        predictions = [tracker.update(U[t], y[t])[0] for t in range(8, 11)]
        assert predictions == pytest.approx(PREDICTIONS[name], rel=1e-12)


def test_an_estimated_initial_state_gives_the_run_that_was_fitted():
    opened = nsmgen.load_model(SAVED / "measured-last-fit-1.npz", backend="numpy")
    for model in copy.deepcopy(opened), opened:
        y = model.run(U, model.report.initial_states[0])[0]
        expected = [0.30703227346858, -0.48134681995112694, -0.7514686747214974]
        assert y[-3:, 0] == pytest.approx(expected, rel=1e-12)

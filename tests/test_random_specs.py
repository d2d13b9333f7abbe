"""Properties of random valid specs. NSMGEN_TEST_SEEDS=100:400 tries other seeds."""

import os

import numpy as np
import pytest
from derivative_checks import assert_close, assert_gradient_matches_differences, random_point
from random_specs import random_spec
from sampling import sample

import nsmgen
from nsmgen.check.reading import read_model
from nsmgen.model.text import spec_text
from nsmgen.rewrite.integrate import integrate

# A random spec need not use all that it declares.
pytestmark = pytest.mark.filterwarnings("ignore::nsmgen.SpecWarning")


def seeds(count):
    return range(*map(int, os.environ.get("NSMGEN_TEST_SEEDS", f"0:{count}").split(":")))


def results(module, params, u, dy):
    y, state, pullback = module.vjp(params, u)
    dparams, du, dstate = pullback(dy)
    jacobian, sensitivity = module.jacobian(params, u)[2:]
    return {
        "run": module.run(params, u)[0],
        "y": y,
        "state": state,
        "dparams": module.pack(dparams),
        "du": du,
        "dstate": dstate,
        "jacobian": jacobian,
        "sensitivity": sensitivity,
    }


@pytest.mark.parametrize("seed", sample(seeds(100), 3))
def test_printing_and_reading_again_changes_nothing(seed):
    model = read_model(random_spec(seed))
    assert read_model(spec_text(model)) == model


@pytest.mark.parametrize("seed", sample(seeds(30), 3))
def test_adjoint_tangent_and_differences_agree(seed):
    module = nsmgen.loads(random_spec(seed), backend="numpy")
    params, u, dy = random_point(module, seed, batch=2, steps=5)
    assert_gradient_matches_differences(module, params, u, dy)
    found = results(module, params, u, dy)
    assert_close(np.einsum("btyp,bty->p", found["jacobian"], dy), found["dparams"], 1e-10)


@pytest.mark.exhaustive
@pytest.mark.parametrize("seed", seeds(6))
def test_the_back_ends_agree(seed):
    reference, native = (nsmgen.loads(random_spec(seed), backend=b) for b in ("numpy", "c"))
    for batch in (1, 17):  # the C back end has another layout for large batches
        point = random_point(reference, seed, batch, steps=5)
        expected = results(reference, *point)
        for name, value in results(native, *point).items():
            assert_close(value, expected[name], 1e-10, f"{name} at batch {batch}")


@pytest.mark.parametrize("seed", sample([s for s in seeds(30) if "integrate" in random_spec(s)], 3))
def test_an_integrated_model_prints_as_an_equivalent_spec(seed):
    text = random_spec(seed)
    discrete = spec_text(integrate(read_model(text)))
    assert "integrate" not in discrete
    original, printed = (nsmgen.loads(each, backend="numpy") for each in (text, discrete))
    params, u, _ = random_point(original, seed, batch=2, steps=5)
    assert_close(printed.run(params, u)[0], original.run(params, u)[0], 1e-13)

"""Each back end against values and gradients that were computed without nsmgen."""

import json
from pathlib import Path

import numpy as np
import pytest

import nsmgen

CASES = sorted((Path(__file__).parent / "cases").rglob("*.nsm"))
# Native code is compiled for each dtype and layout, so most cases take two of the four pairs,
# and one of those is left to the exhaustive run.
IN_FULL = {"awkward_slopes", "lstm"}


def variants():
    for number, spec in enumerate(CASES):
        for odd, dtype in enumerate(["float64", "float32"]):
            yield pytest.param(spec, "numpy", dtype, 1, id=f"{spec.stem}-numpy-{dtype}")
            for wide, copies in enumerate([1, 8]):
                if spec.stem in IN_FULL or (number + odd + wide) % 2 == 0:
                    is_quick = spec.stem in IN_FULL or odd == number // 2 % 2
                    yield pytest.param(
                        *(spec, "c", dtype, copies),
                        id=f"{spec.stem}-c-{dtype}-{copies}",
                        marks=() if is_quick else pytest.mark.exhaustive,
                    )


@pytest.mark.parametrize(("spec", "backend", "dtype", "copies"), list(variants()))
def test_reference_values(spec, backend, dtype, copies, request):
    if (spec.stem, dtype) == ("awkward_slopes", "float64"):  # an optimiser can mistreat a NaN
        request.getfixturevalue("optimised")
    case = json.loads(spec.with_suffix(".json").read_text())
    tolerance = 1e-10 if dtype == "float64" else 1e-4

    def agree(got, want):
        assert got.dtype == dtype and got.shape == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance, equal_nan=False)

    u, y, dy, du = (np.array(case[key] * copies, float) for key in ("u", "y", "dy", "du"))
    params = case["params"]
    m = nsmgen.load(spec, backend=backend, dtype=dtype)
    assert list(m.PARAMS.items()) == [(name, np.shape(value)) for name, value in params.items()]

    got, last, pullback = m.vjp(params, u)
    agree(got, y)
    assert last.shape == (len(u), case["stored"])
    dparams, got, _ = pullback(dy)
    agree(got, du)
    agree(m.pack(dparams) / copies, m.pack(case["dparams"]))

    # Cut in two, with the state going forward and its gradient coming back.
    _, state, early = m.vjp(params, u[:, :2])
    got, _, late = m.vjp(params, u[:, 2:], state)
    agree(got, y[:, 2:])
    agree(early(dy[:, :2], late(dy[:, 2:])[2])[1], du[:, :2])

    if copies == 1:
        agree(m.run(params, u)[0], y)
        _, state, first, carried = m.jacobian(params, u[:, :2])
        rest = m.jacobian(params, u[:, 2:], state, sensitivity=carried)[2]
        J = np.concatenate([first, rest], axis=1)
        agree(np.einsum("bty,btyp->p", dy.astype(dtype), J), m.pack(case["dparams"]))

"""The canonical form of random networks, against outputs and ranks found without the compiler."""

import numpy as np
import pytest
from random_graphs import random_network
from sampling import sample

import nsmgen
from nsmgen.check.reading import read_model
from nsmgen.rewrite.canonical import canonical_form

pytestmark = pytest.mark.filterwarnings("ignore::nsmgen.SpecWarning")


@pytest.mark.parametrize("count", sample([12, 100], 2))
def test_the_order_is_the_rank_and_a_second_pass_changes_nothing(count):
    equal = 0
    for seed in range(count):
        network = random_network(seed)
        form, rank = canonical_form(read_model(network.spec())), network.rank()
        assert rank <= form.order <= form.stored == network.stored(), seed
        assert form.feedback_order == network.heaviest_cycles(), seed
        assert canonical_form(read_model(form.text)).text == form.text, seed
        equal += form.order == rank
    assert equal >= 0.97 * count


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("seed", sample(range(12), 6))
def test_outputs_and_gradients(seed, exact):
    network, random = random_network(seed), np.random.default_rng(seed)
    params = network.parameters(lambda shape: random.normal(0, 0.6, shape))
    widths, steps = network.widths, 12
    past = {name: random.normal(size=(30, width)) for name, width in widths.items()}
    if not exact:  # a past that obeys the equations
        past = network.run(params, random.normal(size=(60, widths["u"])), past)
        past = {name: values[-30:] for name, values in past.items()}
    form = canonical_form(read_model(network.spec(past)), exact=exact)
    module = nsmgen.loads(form.text, backend="numpy")

    u = random.normal(size=(steps, widths["u"]))
    y, state, pullback = module.vjp(params, u)
    assert state.shape == (form.order,)
    np.testing.assert_allclose(y, network.run(params, u, past)[network.output][-steps:], atol=1e-12)

    # A complex step along one direction. Other weights would make a recomputed past another one.
    dy, along_u = random.normal(size=y.shape), random.normal(size=u.shape)
    along = network.parameters(lambda shape: random.normal(size=shape) * form.exact_start)
    moved = {name: params[name] + 1e-30j * along[name] for name in params}
    slope = np.imag(network.run(moved, u + 1e-30j * along_u, past)[network.output][-steps:]) * 1e30
    dparams, du, _ = pullback(dy)
    got = module.pack(dparams) @ module.pack(along) + np.sum(du * along_u)
    assert got == pytest.approx(np.sum(dy * slope), rel=1e-9, abs=1e-11)


@pytest.mark.exhaustive
def test_three_hundred_signals():
    network = random_network(0, signals=300, widest=1)
    form = canonical_form(read_model(network.spec()))
    assert form.feedback_order == network.heaviest_cycles()
    assert form.order == form.least_order < form.stored

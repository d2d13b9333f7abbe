"""Specs at the limits of nesting work everywhere, from a deep stack, at Python's own limit."""

import inspect
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from nsmgen.api import load_from_model
from nsmgen.check.reading import read_model
from nsmgen.cli import main
from nsmgen.compiler import generate_source
from nsmgen.model.differentiate import within_step
from nsmgen.model.text import spec_text
from nsmgen.rewrite.canonical import canonical_form
from nsmgen.rewrite.canonical.indices import TooLarge
from nsmgen.rewrite.forcing import force
from nsmgen.rewrite.integrate import integrate
from nsmgen.rewrite.scaling import Units, fold_scaling
from nsmgen.show.derivation import gradients_document
from nsmgen.show.dot import graph_dot
from nsmgen.show.latex import model_document

HEAD = "param a = 0.5\ninput u\noutput y\n"
CORE = "(a u + y[t-2])"


def nest(before, inside, after, depth=99):
    return before * depth + inside + after * depth


CHAIN = "def f0(p) = sin(p)\n" + "".join(f"def f{k + 1}(p) = f{k}(p)\n" for k in range(700))
DEEP = {
    "calls": "y = " + nest("tanh(0.1 + 0.9 ", CORE, ")", 98),
    "choices": "y = " + nest("where(u < 9, ", CORE, ", 0)", 98),
    "powers": "y = 1.1^" + "0.9^" * 98 + CORE,
    "divisions": "y = " + CORE + " / 1.01" * 100,
    "signs": "y = " + "-" * 98 + CORE,
    "sums": "y = " + "sum_{i=1}^{1} " * 100 + CORE,
    "matrices": "param A[2, 2] = 0.5\nhidden v[2], w[2]\ny = w_1\nv = "
    + CORE
    + "\nw = "
    + "A " * 100
    + "v",
    "softmaxes": "hidden v[2], w[2]\ny = w_1\nv = "
    + CORE
    + "\nw = "
    + nest("softmax(", "v", ")", 20),
    "functions": CHAIN + f"y = f700({CORE})",
    "all at once": "y = " + nest("sin(1 - 0.9^(", CORE, ") / 2)", 49) + " / 1.01" * 49,
    "one in another": "y = "
    + "-" * 97
    + nest("sin(", "1.1^" + "0.9^" * 97 + CORE, ")", 97)
    + " / 1.01" * 99,
    "declarations": f"size n = {nest('(0 + ', '1', ')')}\nconst c = {nest('cos(', '1', ')')}\n"
    f"def g(p) = {nest('sin(', 'p', ')')}\ninit y = {nest('sin(', 'a', ')')}\n"
    f"y = c g({CORE}) + u[t-{nest('(', 'n', ')', 98)}]",
    "integrated": f"integrate heun step {nest('sin(', '1', ')')}\ny' = "
    + nest("sin(", CORE, ")", 98),
}


def canon(model):
    with suppress(TooLarge):  # the canonical form has limits of its own
        canonical_form(model)


def run_with_gradient(model):
    module = load_from_model(model, "numpy")
    y, _, pullback = module.vjp(module.init_params(), [0.1, 0.2, 0.3])
    assert np.isfinite(y).all() and np.isfinite(pullback(y)[1]).all()


JOBS = {
    "numpy": run_with_gradient,
    "c": lambda model: generate_source(model, "c", "float64"),
    "cupy": lambda model: generate_source(model, "cupy", "float32"),
    "show": lambda model: (spec_text(model), model_document(model), graph_dot(model)),
    "gradients": gradients_document,
    "canon": canon,
    "rewrites": lambda model: force(fold_scaling(model, {"u": Units((0.0,), (2.0,))})),
    "differentiate": lambda model: within_step(integrate(model), ["y"], "a"),
}

QUICK = {(name, "show") for name in DEEP} | {("choices", job) for job in JOBS}


@pytest.mark.parametrize(
    ("name", "job"),
    [
        pytest.param(name, job, marks=[pytest.mark.exhaustive] * ((name, job) not in QUICK))
        for name in DEEP
        for job in JOBS
        if (name, job) != ("softmaxes", "differentiate")  # its size is exponential in the depth
    ],
)
def test_it_works_from_a_stack_that_is_half_full(name, job):
    def descend(frames):
        return descend(frames - 1) if frames > 0 else JOBS[job](read_model(HEAD + DEEP[name]))

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(1000)  # other libraries raise it
    try:
        descend(500 - len(inspect.stack(0)))
        assert sys.getrecursionlimit() == 1000
    finally:
        sys.setrecursionlimit(limit)


def test_compiling_leaves_the_recursion_limit_alone():
    code = (
        "import sys, nsmgen; before = sys.getrecursionlimit(); "
        "nsmgen.loads(sys.argv[1], backend='numpy'); assert sys.getrecursionlimit() == before"
    )
    subprocess.run([sys.executable, "-c", code, HEAD + DEEP["calls"]], check=True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["calls", "functions", "declarations", "integrated"])
def test_every_command_takes_it(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("deep.nsm").write_text(HEAD + DEEP[name])
    Path("d.csv").write_text("u,y\n" + "".join(f"{k % 3},{k % 5 / 9}\n" for k in range(20)))
    for words in "check", "export", "run d.csv --backend c", "fit d.csv --backend numpy":
        command, *rest = words.split()
        done = CliRunner().invoke(main, [command, "deep.nsm", *rest])
        assert done.exit_code == 0, (words, done.output, done.exception)

"""Exported C, compiled strictly and run from a small `main`."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from sampling import sample

import nsmgen
from nsmgen.cli import main
from nsmgen.model.functions import BUILT_INS

CASES = sorted((Path(__file__).parent / "cases").rglob("*.nsm"))
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-Wshadow", "-Wvla"]
STRICT += ["-Wdouble-promotion", "-Wconversion", "-Wmissing-prototypes"]

# Reads a row of inputs for each step, and writes A, B, C, D, y and the next state.
MAIN = """
#include <stdio.h>
#include "@.h"
enum { U = $_INPUTS, Y = $_OUTPUTS, N = $_STATES, ALL = (N + Y) * (N + U) + Y };
int main(void) {
    static @_real u[U + 1], x[N + 1], out[ALL];
    @_real *B = out + N * N, *C = B + N * U, *D = C + Y * N;
    @_initial_state(x);
    while (fread(u, sizeof *u, U + 1, stdin) == U + 1) {
        @_linearize(u, x, out, B, C, D);
        @_step(u, x, D + Y * U);
        fwrite(out, sizeof *out, ALL, stdout);
        fwrite(x, sizeof *x, N, stdout);
    }
    return 0;
}
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(*arguments, status=0):
    result = CliRunner().invoke(main, ["export", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def run_exported(name, u, compiler="gcc", flags=("-O2",)):
    Path("main.c").write_text(MAIN.replace("@", name).replace("$", name.upper()))
    sources = ["-Igenerated", "main.c", f"generated/{name}.c", "-lm", "-o", "main"]
    subprocess.run([need(compiler), *STRICT, *flags, *sources], check=True)
    rows = np.pad(u, [(0, 0), (0, 1)])  # a spare column lets a machine with no input take steps
    printed = subprocess.check_output(["./main"], input=rows.tobytes())
    return np.frombuffer(printed, u.dtype).reshape(len(u), -1)


def run_in_numpy(module, u):
    params, rows = module.init_params(), []
    state = module.initial_state(params)
    for row in u:
        slopes = module.linearize(params, row, state)
        y, state = module.step(params, row, state)
        rows.append(np.concatenate([*slopes, y, state], axis=None))
    return np.array(rows)


def check(spec, u, dtype="float64", name=None, **how):
    export(spec, "--dtype", dtype)
    u, tolerance = np.array(u, dtype), 1e-11 if dtype == "float64" else 1e-4
    got = run_exported(name or Path(spec).stem, u, **how)
    want = run_in_numpy(nsmgen.load(spec, backend="numpy", dtype=dtype), u)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("spec", sample(CASES, 3), ids=lambda path: path.stem)
@pytest.mark.parametrize(("compiler", "dtype"), [("gcc", "float64"), ("clang", "float32")])
def test_every_case_agrees_with_numpy(spec, compiler, dtype):
    u = json.loads(spec.with_suffix(".json").read_text())["u"][0]
    check(spec, u, dtype, compiler=compiler)


SPECS = {
    "no_input": "output y\ninit y = 0.1\ny = 3.7 y[t-1] (1 - y[t-1])",
    "no_state": "input u\noutput y\ny = 2 u",
    "constant": "output y\ny = 1",
    "unread": "param k = 1\nconst c[2] = [1, 2]\ninput u, v\noutput y[2]\ny = c u[t-12]",
    "ahead": "input u\noutput y[2], z\ninit y = [1, 2]\ny[t+1] = 0.5 y + u\nz = y_2[t+1] y_1[t-2]",
    "shares": "input u[3]\noutput y[3]\ny = softmax(400 u + y[t-1])",
    "matrix": "input u[2]\noutput M[2, 2]\nM_{ij} = 0.9 M_{ji}[t-2] + u_i u_j[t-1]",
    "taps": "input u\noutput y\ny = sum_{d=0}^{2} sum_{e=0}^{3} u[t-d-e] u[t-d]",
    "c_words": (
        "param row = 2, real = 3, NAN = 4, y0 = 5, A = 6, é = 7\ninput now, input\n"
        "hidden slope, errno, int, i\noutput forward\n"
        "slope = row now\nerrno = real input\nint = NAN slope[t-1]\ni = y0 errno\n"
        "forward = A int + é i"
    ),
}


@pytest.mark.parametrize("name", SPECS)
@pytest.mark.parametrize(
    "flags",
    [["-O3"], ["-fsanitize=address,undefined", "-fno-sanitize-recover"]],
    ids=["optimised", "sanitised"],
)
@pytest.mark.filterwarnings("ignore::nsmgen.SpecWarning")
def test_unusual_machines(name, flags):
    Path(f"{name}.nsm").write_text(SPECS[name], encoding="utf-8")
    inputs = nsmgen.load(f"{name}.nsm", backend="numpy").INPUTS.values()
    u = np.random.default_rng(0).normal(size=(15, max((each.stop for each in inputs), default=0)))
    check(f"{name}.nsm", u, flags=flags)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_built_in_at_its_awkward_points(dtype):
    calls = [
        f"{name}({', '.join('abc'[: row.arity])})"
        for name, row in BUILT_INS.items()
        if row.arity and name != "where"
    ]
    calls += ["where(a < b, a, c)", "a^(b)", "a / b"]
    equations = "\n".join(f"y_{{{place}}} = {text}" for place, text in enumerate(calls, 1))
    Path("all.nsm").write_text(f"input a, b, c\noutput y[{len(calls)}]\n{equations}")
    points = [-1000, -0.5, 0, 0.5, 2, 1000, np.nan]
    check("all.nsm", [(a, b, 1) for a in points for b in points], dtype)


def test_a_fitted_model_takes_and_gives_the_units_of_its_data():
    u = np.random.default_rng(0).normal(50, 10, (60, 1))
    y = 300 + 3 * np.roll(u, 1)
    spec = "size n = 2\ninput u\nhidden z[n]\noutput y\n"
    spec += "z = tanh(W^{zy} y[t-1] + W^{zu} u[t-1] + W^z)\ny = W^{yz} z + W^y"
    fitted = nsmgen.fit(nsmgen.loads(spec, backend="numpy"), u, y, scale=True, iterations=5)
    fitted.save("plant.npz")
    assert export("plant.npz").stderr == ""
    exported_y = run_exported("plant", u)[:, -3]  # the state of two numbers follows it
    np.testing.assert_allclose(exported_y, fitted.run(u)[0][:, 0], rtol=1e-9)
    assert abs(exported_y.mean() - y.mean()) < 5


def test_it_uses_no_heap_and_has_no_variable_that_lasts():
    export("lstm")
    subprocess.run([need("gcc"), "-c", "-fno-stack-protector", "generated/lstm.c"], check=True)
    lines = subprocess.check_output([need("nm"), "-P", "lstm.o"], text=True).splitlines()
    kinds = {line.split()[0]: line.split()[1] for line in lines}
    assert set(kinds.values()) <= set("UTtr")
    assert {name for name in kinds if kinds[name] == "U"} <= {"exp", "tanh", "memcpy", "memset"}
    public = {name for name in kinds if kinds[name] == "T"}
    assert public == {"lstm_initial_state", "lstm_step", "lstm_linearize"}


def test_two_models_link_into_one_cpp_program():
    export("elman")
    export("gru", "--dtype", "float32")
    Path("main.cpp").write_text(
        '#include "generated/elman.h"\n#include "generated/gru.h"\n'
        "int main() { double a[ELMAN_STATES] = {1}; float b[GRU_STATES] = {1};\n"
        "elman_initial_state(a); gru_initial_state(b); return a[0] != 0 || b[0] != 0; }\n"
    )
    subprocess.run([need("gcc"), "-c", "generated/elman.c", "generated/gru.c"], check=True)
    subprocess.run([need("g++"), "main.cpp", "elman.o", "gru.o", "-o", "main"], check=True)
    assert subprocess.run(["./main"]).returncode == 0


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ('my "lag" */ 2', "my_lag_2"),
        ("2tanks", "model_2tanks"),
        ("math", "math_model"),
        ("α", "model"),
    ],
)
def test_names_and_comments_stay_text(stem, name):
    spec = Path(f"{stem.replace('/', '')}.nsm")
    spec.write_text("# */ #error no /* ??/\n# ends in \\\ninput u\noutput y\ny = u[t-1] # */\n")
    check(spec, [[1], [2]], name=name)


def test_the_header_says_where_each_signal_lies():
    export(CASES[0].with_name("narx.nsm"))
    header = Path("generated/narx.h").read_text()
    for line in [
        "input[0] is u",
        "state[0..1] is u[t-1] to u[t-2]",
        "state[2..4] is y[t-1] to y[t-3]",
    ]:
        assert f"/* {line} */" in header


def test_random_parameters_get_a_warning():
    assert "the export holds random values" in export("elman").stderr


def test_it_replaces_only_its_own_files():
    assert (
        export("elman").stdout == export("elman").stdout == "generated/elman.c\ngenerated/elman.h\n"
    )
    Path("gru.h").write_text("/* mine */")
    assert "not generated by nsmgen" in export("gru", "-o", ".", status=1).stderr
    assert Path("gru.h").read_text() == "/* mine */"
    assert not Path("gru.c").exists()

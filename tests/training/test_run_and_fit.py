"""The `run` and `fit` commands."""

import json
import signal
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from plants import ARX, POLE, TWO_STATES, module, pole_data, two_state_data, values, write_csv
from scipy.signal import lfilter

import nsmgen
from nsmgen.cli import main
from nsmgen.training.methods.monitor import Monitor

approx = pytest.approx


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.nsm").write_text(POLE)
    u, y = pole_data()
    write_csv("data.csv", u=u, y=y)


def nsm(line, status=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(line):
    return json.loads(nsm(f"{line} --json").stdout)


def test_fit_then_run_then_fit_again():
    u, y = pole_data()
    fitted = as_json("fit model.nsm data.csv -o fitted.npz")
    assert fitted["params"] == approx({"a": 0.8, "b": 1}, abs=0.01)
    assert fitted["stopped"] == "converged"
    assert fitted["seconds"] > 0
    assert as_json("run fitted.npz data.csv")["rmse"] == approx(fitted["rmse"])
    result = nsm("run fitted.npz data.csv")
    header, *rows = result.stdout.splitlines()
    expected = lfilter([0, fitted["params"]["b"]], [1, -fitted["params"]["a"]], u)
    assert (header, list(map(float, rows))) == ("y", approx(expected))
    assert "RMSE" in result.stderr
    assert "RMSE" in nsm("run fitted.npz data.csv -o out.csv").stdout
    assert Path("out.csv").read_text() == result.stdout
    assert "already at a minimum" in nsm("fit fitted.npz data.csv -o fitted.npz").stdout


def test_the_warm_up_finds_the_state_and_reads_no_later_output():
    u, y = pole_data(noise=0)
    write_csv("exact.csv", u=u, y=y)
    write_csv("spoiled.csv", u=u, y=y + 3 * (np.arange(len(y)) >= 105))
    line = "run model.nsm {}.csv --set a=0.8 --set b=1 --rows 100:200"
    assert as_json(line.format("exact"))["rmse"][0] > 0.01
    line += " --warmup 5"
    assert as_json(line.format("exact"))["rmse"] == approx([0], abs=1e-9)
    assert as_json(line.format("spoiled"))["rmse"] == approx([3])
    assert nsm(line.format("exact")).stdout == nsm(line.format("spoiled")).stdout


def test_predict_is_one_step_ahead():
    u, y = pole_data()
    errors = np.append(y[0], y[1:] - 0.5 * y[:-1] - 0.5 * u[:-1])
    assert as_json("run model.nsm data.csv --predict")["rmse"] == approx(
        [np.sqrt(np.mean(errors**2))]
    )


def test_columns_by_name_and_number_and_several_records():
    (u, y), (v, z) = pole_data(1), pole_data(2)
    write_csv("one.csv", u=u, y=y)
    write_csv("two.csv", y=z, u=v)
    write_csv("wide.csv", a=u, b=v, c=y, d=z)
    expected = dict(
        zip("ab", values(nsmgen.fit(module(POLE), [u, v], [y, z]), "a", "b"), strict=True)
    )
    assert as_json("fit model.nsm one.csv two.csv")["params"] == approx(expected)
    assert as_json("fit model.nsm wide.csv -c u=a -c y=3 -c u=2 -c y=d")["params"] == approx(
        expected
    )


def test_a_vector_signal_takes_several_columns():
    Path("sum.nsm").write_text("input u[2]\noutput y[2]\ny_1 = u_1 - u_2\ny_2 = u_2")
    write_csv("named.csv", u_2=[1, 2, 3], u_1=[5, 5, 5])
    write_csv("plain.csv", p=[1, 2, 3], q=[5, 5, 5])
    np.savez("matrix.npz", u=[[5, 1], [5, 2], [5, 3]])
    for data in ("named.csv", "plain.csv -c u=q,p", "plain.csv -c u=2,1", "matrix.npz"):
        result = nsm(f"run sum.nsm {data} --backend numpy")
        assert result.stdout.split() == ["y_1,y_2", "4.0,1.0", "3.0,2.0", "2.0,3.0"]
    assert "u needs 2 columns" in nsm("run sum.nsm plain.csv -c u=p --backend numpy", 1).stderr


def test_options_reach_the_fit_and_the_plot_is_drawn():
    u, y = two_state_data()
    Path("model.nsm").write_text(TWO_STATES)
    write_csv("data.csv", u=u, y=y[:, 0], w=y[:, 1])
    found = as_json(
        "fit model.nsm data.csv --fix g --set g=2 --weight w=0.5 --estimate-state --validate 0.2 "
        "--starts 2 --jobs 2 --rows 50: --plot fit.svg"
    )
    assert found["params"] == approx({"a": 0.7, "c": 0.4, "g": 2}, abs=0.005)
    assert (found["samples"], found["outputs"], len(found["validation_rmse"])) == (
        400,
        ["y", "w"],
        2,
    )
    assert Path("fit.svg").read_text().count("<!-- autocorrelation -->") == 2


def test_an_unstable_plant_is_fitted_in_closed_loop_and_its_free_run_is_drawn():
    drive, noise = np.random.default_rng(0).standard_normal((2, 3000))
    y = lfilter([0, 1], [1, -0.3], drive + 0.01 * noise)
    write_csv("data.csv", u=drive - 1.2 * y, y=y)
    found = as_json("fit model.nsm data.csv --mode directed --plot fit.svg")
    assert found["params"] == approx({"a": 1.5, "b": 1}, abs=0.01)
    assert "off the scale" in Path("fit.svg").read_text()


def test_try_compiles_only_what_it_fits(monkeypatch):
    def libraries(line):
        monkeypatch.setenv("NSMGEN_CACHE_DIR", cache := tempfile.mkdtemp(dir="."))
        nsm(f"fit model.nsm data.csv --rows :40 --backend c {line}")
        return len(list(Path(cache).rglob("*.so")))

    Path("model.nsm").write_text(ARX + "# a spec that no other test has compiled")
    assert libraries("--try n=2") == libraries("--set n=3") > 0


def test_try_prints_a_ranked_table():
    lines = nsm("fit model.nsm data.csv --rows :40 --fix b --try b=0..1,2 --backend numpy").stdout
    assert [line.split()[1] for line in lines.splitlines()[1:5]] == ["b", "1", "2", "0"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit model.nsm gap.csv --rows 1:", 1, "u is missing (NaN) at row 2 of gap.csv (line 4)"),
        ("fit model.nsm data.csv --set a=1.9 --set b=1e300", 1, "the start diverges: y reaches"),
        ("run model.nsm data.csv --set a=1.9 --set b=1e300", 1, "the simulation diverges"),
        ("fit model.nsm inputs.csv", 1, "no column for y; it has u, out"),
        ("run model.nsm inputs.csv --warmup 1", 1, "--warmup needs measured outputs"),
        ("run model.nsm data.csv --warmup 500", 1, "leaves none"),
        ("run model.nsm data.csv -c v=1", 1, "no input or output 'v'"),
        ("run model.nsm data.csv -c u=3", 1, "no column 3"),
        ("run model.nsm data.csv --rows 600:", 1, "none of the 500 rows"),
        ("run model.nsm absent.csv", 1, "absent.csv: No such file"),
        ("run model.nsm data.csv -o data.csv", 1, "would overwrite"),
        ("fit model.nsm data.csv -o model.nsm", 1, "would overwrite"),
        ("fit model.nsm data.csv --plot fit.doc", 1, "must end in .png"),
        ("run model.nsm data.csv --rows 5", 2, "not a slice"),
        ("fit model.nsm data.csv --horizon 5", 2, "semi-directed"),
        ("fit model.nsm data.csv --try b=4..2", 2, "upwards"),
    ],
)
def test_mistakes(line, status, message):
    write_csv("gap.csv", u=[1, 2, np.nan, 4], y=[1, 2, 3, 4])
    write_csv("inputs.csv", u=[1, 2], out=[1, 2])
    result = nsm(line, status)
    assert message in result.stderr
    assert not result.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="sends itself a POSIX signal")
@pytest.mark.parametrize("options", ["", "--starts 4 --jobs 2"])
def test_ctrl_c_saves_the_best_so_far(options, monkeypatch):
    watch, once = Monitor.__call__, threading.Lock()

    def press_ctrl_c(self, theta, cost):
        watch(self, theta, cost)
        if self.iteration == 20 and once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(Monitor, "__call__", press_ctrl_c)
    start = as_json("run model.nsm data.csv")["rmse"][0]
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        nsm(f"fit model.nsm data.csv --method adam --iterations 99999 -o kept.npz {options}", 130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert nsmgen.load_model("kept.npz").report.stopped == "interrupted"
    assert as_json("run kept.npz data.csv")["rmse"][0] < 0.7 * start

"""A time column that belies the model's equal steps is reported, and an innocent one is not."""

import datetime
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from plants import POLE, module, pole_data

import nsmgen
from nsmgen.cli import main
from nsmgen.data import read_table, text
from nsmgen.data.times import find_spacing

DECAY = "const fs = 10\nparam a = 1\ninput u\noutput y\nintegrate euler step 1 / fs\ny' = u - a y"
COUNT = np.arange(200)
GAP = np.delete(COUNT, [120, 121, 122])
START = datetime.datetime(2026, 2, 28, 22, 30)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(times, name="time", path="data.csv"):
    rows = (
        f"{time};{u};{y}\n" for time, u, y in zip(times, *pole_data(steps=len(times)), strict=True)
    )
    Path(path).write_text(f"{name};u;y\n" + "".join(rows))


def spacing(times, name="time"):
    write(times, name)
    return find_spacing(read_table("data.csv"), slice(None))


def said(spec, *arguments, command="run"):
    Path("model.nsm").write_text(spec)
    result = CliRunner().invoke(main, [command, "model.nsm", *arguments, "--backend", "numpy"])
    assert result.exit_code == 0, result.output
    return "\n".join(line for line in result.stderr.splitlines() if line.startswith("warning"))


@pytest.mark.parametrize(
    "times",
    [
        0.1 * COUNT,
        1.7e9 + 0.001 * COUNT,
        np.float32(5000 + 0.01 * COUNT),
        [f"{t:.1f}" for t in COUNT / 3],
        [f"{t:.2f}" for t in COUNT / 60],
        [f"{t:.3f}" for t in COUNT / 128],
        [f"{t:g}" for t in 99.9 + COUNT / 610.35],
        COUNT // 10,
        COUNT + np.random.default_rng(0).uniform(-0.1, 0.1, 200),
        ["" if t == 7 else t for t in COUNT],
        pd.date_range("2001-01", periods=40, freq="MS").strftime("%Y-%m"),
        pd.date_range("2001-01", periods=40, freq="ME").strftime("%d/%m/%Y"),
        pd.date_range("2026-03-28", periods=99, freq="h", tz="Europe/Berlin").astype(str),
        pd.date_range("2026-03-01", periods=400, freq="s").strftime("%m/%d/%Y %H:%M"),
        pd.to_timedelta(COUNT, "h").astype(str),
    ],
    ids=range(15),
)
def test_even_times_as_they_are_written(times):
    assert spacing(times).odd is None


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S+01:00",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M:%S,000",
        "%d/%m/%y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%b %d, %Y %H:%M",
        "%H:%M:%S",
        "%I:%M %p",
        "%d/%m/%Y;%H:%M:%S",
    ],
)
@pytest.mark.parametrize("block", [500, text.SMALL_BYTES])
def test_stamps_across_midnight_and_a_months_end(form, block, monkeypatch):
    for limit, value in ("BLOCK_BYTES", block), ("HEAD_BYTES", 500), ("HEAD_LINES", 5):
        monkeypatch.setattr(text, limit, value)
    monkeypatch.setattr(text, "SMALL_BYTES", block)
    name = "when;at" if ";" in form else "when"
    even, holed = (
        spacing([(START + datetime.timedelta(minutes=int(k))).strftime(form) for k in rows], name)
        for rows in (COUNT, GAP)
    )
    assert (even.step, even.odd) == (60, None)
    assert (holed.step, holed.odd, holed.odd_count) == (60, (120, 240), 1)


@pytest.mark.parametrize(
    ("times", "words"),
    [
        (
            GAP / 2,
            "time has a gap of 2, where the usual step is 0.5, at row 120 of data.csv (line 122)",
        ),
        (np.delete(COUNT, 100), "gap of 2"),
        (COUNT[COUNT % 10 > 0] / 10, "gap of 0.2, where the usual step is 0.1, at row 9"),
        (np.insert(COUNT, 50, 49), "time repeats at row 50"),
        (np.r_[COUNT, COUNT], "time goes back by 199 at row 200"),
        (COUNT[::-1], "goes back by 1 at row 1 of data.csv (line 3) and at 198 more"),
        (np.r_[COUNT, 199 + 1.2 * COUNT[1:50]], "moves on by 1.2"),
        (np.geomspace(1, 100, 9), "not evenly spaced"),
        (np.cumsum(np.random.default_rng(0).uniform(0.8, 1.2, 200)), "not evenly spaced"),
        ([f"{t:.2f}" for t in GAP / 60], "gap of 0.07"),
    ],
    ids=range(10),
)
def test_what_is_wrong_is_said_with_its_line(times, words):
    write(times)
    assert words in said(POLE, "data.csv")


@pytest.mark.parametrize(
    "name", ["t", "Time (s)", "time_ms", "ElapsedTime", "T [s]", "Zeit", "day"]
)
def test_names_of_time(name):
    assert spacing(GAP, name).odd == (120, 4)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("T", GAP),
        ("T_ext", GAP),
        ("t_out", GAP),
        ("t", np.random.default_rng(0).normal(20, 1, 200)),
        ("hour", COUNT % 24),
        ("sample time", 0 * COUNT + 4),
        ("time", ["early"] * 9),
    ],
    ids=range(7),
)
def test_what_is_not_time(name, values):
    assert spacing(values, name) is None


@pytest.mark.parametrize("lost", [1, 2, 9, 10, 60, 100, 1000, 3600, 86400, 10**6])
@pytest.mark.parametrize("step", [0.001, 0.25, 1, 60])
def test_a_gap_of_any_length_does_not_pass_for_rounding(lost, step):
    for row in 1, 100, 199:
        assert spacing(step * (COUNT + lost * (row <= COUNT))).odd[0] == row


def test_only_what_matters_is_reported():
    write(GAP)
    assert "gap" in said(POLE, "data.csv", command="fit")
    assert not said(POLE, "data.csv", "--rows", ":120")
    assert not said("input u\noutput y\ny = 2 u", "data.csv")
    assert not said("input time\noutput y\ny = time - time[t-1]", "data.csv")


def test_the_spacing_is_compared_with_the_integration_step():
    for step, agrees in (0.1, True), (100, True), (0.2, False), (1, False):
        write(step * COUNT)
        assert ("integrates with a step of 0.1" not in said(DECAY, "data.csv")) == agrees
    write(0.05 * COUNT)
    assert not said(DECAY, "data.csv", "--rows", "::2")


def test_records_at_two_rates():
    write(COUNT, path="a.csv")
    write(2 * COUNT, path="b.csv")
    assert "b.csv are 2 apart, but those of a.csv are 1" in said(
        POLE, "a.csv", "b.csv", command="fit"
    )


@pytest.mark.parametrize("kind", ["datetime", "time", "timedelta", "npz"])
def test_times_in_binary_files(kind):
    elapsed = [datetime.timedelta(minutes=10 * int(k)) for k in GAP]
    stamps = [START + each for each in elapsed]
    book = openpyxl.Workbook()
    book.active.append(["when", "u"])
    for time in {"time": [s.time() for s in stamps], "timedelta": elapsed}.get(kind, stamps):
        book.active.append([time, 1])
    book.save("data.xlsx")
    np.savez("data.npz", when=np.array(stamps, "datetime64[s]"), u=GAP)
    table = read_table("data.npz" if kind == "npz" else "data.xlsx")
    assert find_spacing(table, slice(None)).odd == (120, pytest.approx(2400))


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2026-03-28", periods=200, freq="h", tz="Europe/Berlin"),
        pd.period_range("2001-01", periods=200, freq="M"),
        pd.to_timedelta(COUNT, "ms"),
        pd.date_range("2026-03-28", periods=200, freq="h").strftime("%d/%m/%Y %H:%M"),
        pd.Index(pd.date_range("2026-03-28", periods=200).date),
        pd.Index(COUNT / 10),
        pd.Index(COUNT, name="time"),
    ],
    ids=range(7),
)
def test_a_pandas_index(index):
    frame = pd.DataFrame(dict(zip("uy", pole_data(steps=200), strict=True)), index)
    with warnings.catch_warnings(action="error"):
        model = nsmgen.fit(module(POLE), frame.u, frame.y)
    holed = frame.iloc[GAP]
    with pytest.warns(UserWarning, match="gap .* at row 120"):
        assert "gap" in nsmgen.fit(module(POLE), holed.u, holed.y).report.notes[0]
    for function in model.run, model.simulate:
        with pytest.warns(UserWarning, match="gap"):
            function(holed)


def test_a_time_column_beside_the_signals():
    frame = pd.DataFrame(dict(zip("uy", pole_data(steps=len(GAP)), strict=True), time=GAP))
    with pytest.warns(UserWarning, match="time has a gap of 4"):
        nsmgen.fit(module(POLE), frame, frame)

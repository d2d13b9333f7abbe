"""Ctrl-C ends a real command promptly, whatever it is doing, and leaves no partial file.

The work that is interrupted would take minutes, so the limit can be generous on a busy machine.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
LIMIT = 10
SPEC = "size n = 2\ninput u\nstate x[n]\noutput y\nx = tanh(W^{xx} x[t-1] + W^{xu} u)\ny = W^{yx} x"
# The command, with a function replaced by one that says when it is reached.
PROGRAM = """
import pathlib, sys, {module}
from nsmgen.cli import main
original = {module}.{function}
def announced(*arguments, **keywords):
    {before}
    pathlib.Path("../reached").touch()
    return {instead}
{module}.{function} = announced
main()
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in "work", "scratch":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    Path("model.nsm").write_text(SPEC)
    Path("out").write_text("earlier")
    np.savez(
        "data.npz", **dict(zip("uy", np.random.default_rng(0).normal(size=(2, 500)), strict=True))
    )


def interrupt(line, module, function, before="pass", instead="original(*arguments, **keywords)"):
    program = PROGRAM.format(module=module, function=function, before=before, instead=instead)
    with subprocess.Popen(
        [sys.executable, "-c", program, *line.split()],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while not Path("../reached").exists():
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.02)
            time.sleep(0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(LIMIT) == 130
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert b"Traceback" not in process.stderr.read()
    assert {path.name for path in Path().iterdir()} == {"data.npz", "model.nsm", "out"}
    assert not list(Path("../scratch").glob("nsmgen*"))
    return Path("out").read_bytes()


# Like a generated module's call, this releases the interpreter and takes no notice of signals.
NATIVE_CALL = "__import__('hashlib').pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)"


def test_in_a_native_call_while_a_file_is_half_written():
    line = "run model.nsm data.npz -o out --backend numpy"
    before = "original(*arguments)\n    if arguments[0].parent.name != 'work': return"
    assert interrupt(line, "pathlib", "Path.write_bytes", before, NATIVE_CALL) == b"earlier"


def test_while_the_compiler_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("NSMGEN_CACHE_DIR", str(tmp_path / "cache"))
    line, instead = "fit model.nsm data.npz -o out --backend c", "original(['sleep', '100'])"
    assert interrupt(line, "subprocess", "run", instead=instead) == b"earlier"


def test_while_a_file_is_read():
    line = "fit model.nsm data.npz -o out --backend numpy"
    instead = "[0 for _ in range(10**12) if False]"
    assert interrupt(line, "numpy", "load", instead=instead) == b"earlier"


def test_under_try_the_best_model_is_saved_whole_or_not_at_all():
    line = "fit model.nsm data.npz -o out --try n=2..99 --method adam --iterations 99999 --jobs 2"
    module = "nsmgen.training.methods.monitor"
    content = interrupt(f"{line} --backend numpy", module, "Monitor.check")
    assert content == b"earlier" or "header" in np.load("out")

"""NVRTC compiles the kernels for real cards, with no driver."""

import re

import pytest
from cuda_support import CASES, CORNERS, LIBRARY, ROOT, label, load
from sampling import sample

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

CUPYS_OPTIONS = [b"--std=c++17", b"-ftz=true", b"--device-as-default-execution-space"]


def compile_for(card, source):
    """The PTX and the assembler's report."""

    def fetch(what):
        text = b" " * getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1]
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.decode()

    program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])[1]
    options = [f"-arch={card}".encode(), b"--ptxas-options=-v", *CUPYS_OPTIONS]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    report = fetch("ProgramLog")
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, report
    ptx = fetch("PTX")
    nvrtc.nvrtcDestroyProgram(program)
    return ptx, report


def check(card, spec, dtype, **settings):
    source = load(spec, dtype=dtype, **settings).KERNEL_SOURCE
    ptx, report = compile_for(card, source)
    frames = re.findall(
        r"properties for nsm_\w+\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores", report
    )
    assert len(frames) == source.count("__global__"), report
    assert not any(int(spilled) for _, spilled in frames), report
    assert not re.search(r"\b(atom|red)\.", ptx)
    # For huge angles, CUDA's own sin, cos and tan use a table on the stack and a double.
    if not re.search(r"= .*nsm_(sin|cos|tan)\(", source):
        assert not any(int(stack) for stack, _ in frames), report
        assert dtype == "float64" or ".f64" not in ptx


EVERY_SPEC = [
    (spec, card, dtype)
    for spec in LIBRARY + CASES + CORNERS
    for card, dtype in [("sm_80", "float32"), ("sm_90", "float64")]
]


@pytest.mark.parametrize(("spec", "card", "dtype"), sample(EVERY_SPEC, 27), ids=label)
def test_every_spec_compiles_without_spills(spec, card, dtype):
    check(card, spec, dtype)


@pytest.mark.parametrize(
    ("name", "dtype", "settings"),
    sample(
        [
            ("second_order", "float32", {"n_H": 16}),
            ("second_order", "float32", {"n_H": 32}),
            ("peephole", "float32", {"n_H": 64}),
            ("tanks", "float32", {}),
            ("lstm", "float32", {"n_H": 64}),
            ("lstm", "float64", {"n_H": 64}),
            ("elman", "float32", {"n_H": 128}),
            ("elman", "float64", {"n_H": 257}),
        ],
        3,
    ),
)
def test_the_benchmarked_and_the_large_compile_without_spills(name, dtype, settings):
    check("sm_90", ROOT / f"benchmarks/specs/{name}.nsm", dtype, **settings)

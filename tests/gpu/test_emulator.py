"""The emulator and the double catch planted bugs, and pass the same kernel without them."""

import emulator
import numpy as np
import pytest

# Each step, thread i takes its neighbour's value; then every warp adds up its values.
SOUND = """
extern "C" __global__ void rotate(const float* start, float* out, int steps) {
    __shared__ float ring[64];
    const int i = threadIdx.x;
    ring[i] = start[i];
    __syncthreads();  // filled
    for (int t = 0; t < steps; ++t) {
        const float next = ring[(i + 1) % 64];
        __syncthreads();  // read
        ring[i] = next;
        __syncthreads();  // written
    }
    float total = ring[i];
    for (int far = 16; far; far /= 2) total += __shfl_xor_sync(0xffffffffu, total, far);
    if (i % 32 == 0) out[2 * blockIdx.x + i / 32] = total;
}
"""
BUGS = {
    "no barrier after filling": ("", "__syncthreads();  // filled", "", "order of the threads"),
    "no barrier after reading": ("", "__syncthreads();  // read", "", "order of the threads"),
    "no barrier after writing": ("", "__syncthreads();  // written", "", "order of the threads"),
    "a barrier in a branch": (
        "",
        "__syncthreads();  // read",
        "if (i) __syncthreads();",
        "barrier",
    ),
    "a shuffle in a branch": ("", "total += __shfl", "if (i) total += __shfl", "deadlock"),
    "warps write one place": ("", " + i / 32]", "]", "order of the threads"),
    "blocks write one place": (
        "",
        "2 * blockIdx.x + i / 32] = total",
        "i / 32] = blockIdx.x",
        "order of the threads",
    ),
    "a macro that NVRTC lacks": ("", "= total;", "= INFINITY;", "INFINITY"),
    "a race that changes nothing": ("thread", "if (i % 32 == 0) ", "", "data race"),
    "a race in shared memory": ("thread", "__syncthreads();  // read", "", "data race"),
    "past the end of an argument": ("address", "start[i]", "start[i + 1]", "heap-buffer-overflow"),
    "past the end of shared memory": ("address", "(i + 1) % 64", "i + 1", "out of bounds"),
}


def rotate(source, steps=np.int32(3)):  # noqa: B008
    out = np.zeros(4, np.float32)
    emulator.launch(source, "rotate", 2, 64, [np.arange(64, dtype=np.float32), out, steps])
    return out


@pytest.mark.parametrize("sanitizer", ["", "address", "thread"])
def test_a_sound_kernel_passes(sanitizer, monkeypatch):
    monkeypatch.setenv("NSMGEN_EMULATOR_SANITIZER", sanitizer)
    halves = np.roll(np.arange(64), -3).reshape(2, 32).sum(axis=1)
    assert rotate(SOUND).tolist() == 2 * halves.tolist()


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    sanitizer, sound, faulty, report = BUGS[bug]
    monkeypatch.setenv("NSMGEN_EMULATOR_SANITIZER", sanitizer)
    assert sound in SOUND
    with pytest.raises(emulator.KernelFault, match=report):
        rotate(SOUND.replace(sound, faulty))


def test_shared_memory_starts_as_nan():
    assert np.isnan(rotate(SOUND.replace("ring[i] = start[i];", ""))).all()


def test_an_argument_of_the_wrong_width_is_caught():
    with pytest.raises(emulator.KernelFault, match="argument 2 has the wrong type"):
        rotate(SOUND, np.int64(3))


def test_the_double_refuses_what_cupy_would_get_wrong(double):
    kernel = double.RawModule(code=SOUND).get_function("rotate")
    start, out, steps = double.zeros(128, "float32"), double.zeros(4, "float32"), np.int32(1)
    with double.cuda.Device(1):
        elsewhere = double.zeros(64, "float32")
    for blocks, arguments, report in [
        (2, (start, out, 1), "is a int"),
        (2, (start.get(), out, steps), "is a ndarray"),
        (2, (start[::2], out, steps), "strides"),
        (2, (elsewhere, out, steps), "another device"),
        (0, (start, out, steps), "0 blocks"),
    ]:
        with pytest.raises((TypeError, ValueError), match=report):
            kernel((blocks,), (64,), arguments)
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(start)
    with pytest.raises(TypeError, match="Unsupported type"):
        start + np.zeros(128)

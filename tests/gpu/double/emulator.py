"""CUDA text in, a program that runs its kernels on the CPU out. See emulator.h.

NSMGEN_EMULATOR_SANITIZER=address or =thread builds with that sanitizer.
"""

import atexit
import functools
import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HEADER = Path(__file__).with_name("emulator.h")
KERNEL = re.compile(r'extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(')
FLAGS = {
    "": [],
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    + ["-fsanitize-sections=shared_memory"],
    "thread": ["-fsanitize=thread"],
}


class KernelFault(RuntimeError):
    """A kernel did something that has no defined result on a card."""


def _new_folder():
    folder = Path(tempfile.mkdtemp(prefix="nsmgen-emulator-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _compile(sanitizer, *arguments):
    command = ["g++", "-std=c++17", "-O0", "-ftrivial-auto-var-init=pattern", *FLAGS[sanitizer]]
    result = subprocess.run([*command, *arguments], capture_output=True, text=True)
    if result.returncode:
        raise KernelFault(result.stderr[:4000])


@functools.cache
def _precompiled_header(sanitizer):
    """Reading the header would be half of every build."""
    header = shutil.copy(HEADER, _new_folder())
    _compile(sanitizer, "-x", "c++-header", header, "-o", f"{header}.gch")
    return header


@functools.cache
def _build(source, sanitizer):
    folder, header = _new_folder(), _precompiled_header(sanitizer)
    choices = "".join(
        f'if (!strcmp(words[1], "{name}")) emulator::launch([] {{ emulator::call({name}); }});\n'
        for name in KERNEL.findall(source)
    )
    main = f"int main(int, char** words) {{\n{choices}return 2;\n}}\n"
    (folder / "kernels.cpp").write_text(f"{source}\n{main}", encoding="utf-8")
    _compile(sanitizer, "-include", header, folder / "kernels.cpp", "-o", folder / "kernels")
    return folder / "kernels"


def launch(source, name, blocks, threads, arguments):
    """Run one kernel. Arrays go as pointers and are updated in place; NumPy scalars go by value."""
    program = _build(source, os.environ.get("NSMGEN_EMULATOR_SANITIZER", ""))
    request = [struct.pack("iii", blocks, threads, len(arguments))]
    for argument in arguments:
        code = argument.dtype.str[1:] + ("*" if isinstance(argument, np.ndarray) else " ")
        request += [struct.pack("8sq", code.encode(), argument.nbytes), argument.tobytes()]
    result = subprocess.run(
        [program, name],
        input=b"".join(request),
        capture_output=True,
        env=os.environ | {"TSAN_OPTIONS": "halt_on_error=1"},
    )
    if result.returncode:
        report = result.stderr.decode(errors="replace")[:4000]
        raise KernelFault(f"{name} ended with status {result.returncode}: {report}")
    place = 0
    for argument in arguments:
        after = result.stdout[place : place + argument.nbytes]
        place += argument.nbytes
        if after != argument.tobytes():
            argument[...] = np.frombuffer(after, argument.dtype).reshape(argument.shape)

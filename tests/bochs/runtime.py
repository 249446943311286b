"""The native runtime on an x86 CPU that Bochs emulates, so that any machine can run AVX-512, VNNI and BF16 code."""

import functools
import os
import re
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from rewarm.compiler.executable import entry_name
from rewarm.engines.native import sources, toolchain
from rewarm.engines.native.runtime import NativeRuntime, Program
from rewarm.engines.native.tables import Tables
from rewarm.engines.native.targets import LEVELS, Platform, instructions_in

# The last two came with Bochs 2.8 and 3.0.
MODELS = {
    "avx512": "corei7_skylake_x",
    "avx512vnni": "tigerlake",
    "avx512bf16": "sapphire_rapids",
    "avxvnni": "arrow_lake",
}
_PAGES, _ENTRY, _ORDER = 0x200000, 0x210000, 0x1000000
_HEAP = 9 << 20
_NO_GATHERS = ("-mno-gather", "-mno-scatter")  # Bochs faults on those whose index is in the upper 16 registers
_HERE = Path(__file__).parent
_LAYOUT = f"""SECTIONS {{
    /DISCARD/ : {{ *(.eh_frame) }}
    .text {_ENTRY} : {{ *(.entry) *(.text*) *(.rodata*) *(.data*) *(.bss*) }}
}}"""


@functools.cache
def _emulates(level):
    if not shutil.which("bochs"):
        return False
    return MODELS[level] in subprocess.run(["bochs", "--help", "cpu"], capture_output=True, text=True).stderr.split()


def emulated(level):
    """Return `level` as a test's parameter, which is skipped without a Bochs that has it."""
    return pytest.param(level, marks=pytest.mark.skipif(not _emulates(level), reason=f"it needs Bochs with {level}"))


def _in_two_shifts(assembly):
    """Bochs gives zero for a mask that is shifted by 15."""
    return re.sub(r"(kshift[lr]w)\s+\$15, (%k\d), (%k\d)", r"\1 $14, \2, \3; \1 $1, \3, \3", assembly)


class _Memory:
    """An image of the machine's memory from `_PAGES` on."""

    def __init__(self, code):
        pages = np.zeros(3 * 512, np.uint64)  # the first GiB stands for itself, in pages of 2 MiB
        pages[0], pages[512], pages[1024:] = _PAGES + 0x1003, _PAGES + 0x2003, (np.arange(512) << 21) + 0x83
        self.bytes = bytearray(
            (pages.tobytes().ljust(_ENTRY - _PAGES, b"\0") + code).ljust(_ORDER - _PAGES + 64, b"\0")
        )

    def add(self, array):
        self.bytes += bytes(-len(self.bytes) % 64)
        address = _PAGES + len(self.bytes)
        self.bytes += np.ascontiguousarray(array).tobytes()
        return address


class EmulatedRuntime(NativeRuntime):
    """`instructions` are the sets that the pool found on the last run's CPU."""

    def __init__(self, level):
        super().__init__()
        self.model, self.platform = MODELS[level], Platform("x86_64", "linux", LEVELS[level])
        self.target, self.identity = self.platform.target(2), f"Bochs {level}"

    def load(self, executable, on_compile=None):
        self._reserve(executable.slabs)
        program = Program(executable, _Unloaded())
        program.firmware, program.code = self._built(executable.kernels)
        return program

    def _built(self, kernels):
        places = (f"-DPAGES={_PAGES}", f"-DENTRY={_ENTRY}", f"-DORDER={_ORDER}")
        listed = "-DKERNELS(each)=" + " ".join(f"each({entry_name(digest)})" for digest in kernels)
        plain = self.platform._replace(instructions=frozenset()).flags
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "kernels.cl").write_text(sources.source_of(kernels))
            (folder / "layout").write_text(_LAYOUT)
            clang = functools.partial(toolchain._run, folder, "clang", *toolchain._COMMON)
            clang(*self.platform.flags, *_NO_GATHERS, *toolchain._LANGUAGES[".cl"], "-S", "kernels.cl")
            (folder / "kernels.s").write_text(_in_two_shifts((folder / "kernels.s").read_text()))
            clang(*self.platform.flags, "-c", "kernels.s", "-o", "kernels.o")
            clang(*plain, *places, listed, *toolchain._LANGUAGES[".c"], "-c", _HERE / "main.c", "-o", "main.o")
            clang(*plain, *places, "-c", _HERE / "firmware.S", "-o", "firmware.o")
            toolchain._run(folder, "ld.lld", "--oformat=binary", "-e0", "firmware.o", "-o", "firmware")
            toolchain._run(folder, "ld.lld", "--oformat=binary", "-e0", "-Tlayout", "main.o", "kernels.o", "-o", "code")
            return (folder / "firmware").read_bytes(), (folder / "code").read_bytes()

    def run(self, program, feed):
        executable, memory = program.executable, _Memory(program.code)
        self._reserve(executable.slabs)
        tables, numbers = Tables(executable), {digest: at for at, digest in enumerate(executable.kernels)}
        held = [self._held(buffer, program) for buffer in tables.buffers]
        words = memory.add(np.array(tables.words, np.int64))
        # Feeds may share their place with the prologue's temporaries, so they arrive after it.
        for rows in filter(None, (tables.prologue, tables.launches)):
            if rows is tables.launches:
                self._copy_in(executable.uploads, feed)
            launches = np.array([(numbers[row.kernel], words + 8 * row.words, *row[2:]) for row in rows], np.int64)
            addresses = [memory.add(each) for each in held]
            order = [0, 0, memory.add(launches), len(rows), memory.add(np.array(addresses, np.int64)), memory.add([])]
            struct.pack_into("6q", memory.bytes, _ORDER - _PAGES, *order)
            after = self._emulated(program.firmware, memory.bytes)
            found, finished = np.frombuffer(after, np.int64, 2)
            assert finished, "the emulated CPU met a fault"
            self.instructions = instructions_in(found)
            for array, address in zip(held, addresses, strict=True):
                array[...] = np.ndarray(array.shape, array.dtype, after, address - _ORDER)
        return 0.0

    def _emulated(self, firmware, image):
        """Run the machine until it stops, and return its memory from `_ORDER` on."""
        end = _PAGES + len(image)
        struct.pack_into("q", image, _ENTRY - 8 - _PAGES, end)
        settings = [
            f"megs: {(end + _HEAP >> 20) + 4 & -4}",
            f"cpu: model={self.model}, reset_on_triple_fault=0",
            "romimage: file=firmware",
            f"optramimage1: file=before, address={_PAGES}",
            "display_library: term",
            "sound: driver=dummy",
            "magic_break: enabled=1",
        ]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "firmware").write_bytes(firmware)
            (folder / "before").write_bytes(image)
            (folder / "settings").write_text("\n".join([*settings, ""]))
            (folder / "commands").write_text(f'continue\nwritemem "after" {_ORDER} {end - _ORDER}\nquit\n')
            command = ["bochs", "-q", "-f", "settings", "-rc", "commands", *["-debugger"] * _emulates("avxvnni")]
            environment = os.environ | {"TERM": "vt100"}
            done = subprocess.run(command, cwd=folder, env=environment, input=b"", capture_output=True, timeout=300)
            assert (folder / "after").exists(), done.stderr.decode()[-2000:]
            return (folder / "after").read_bytes()


class _Unloaded:
    """Stands for a library that this process cannot run."""

    def address(self, name):
        return 0

"""The systems and instruction sets that libraries are built for."""

import platform
import re
import sys
from typing import NamedTuple

from rewarm.compiler.target import Target
from rewarm.errors import DeviceError

# With Clang's flag for each, in the order of the bits in processor.h.
INSTRUCTION_SETS = {
    "avx2": "-march=x86-64-v3",
    "avx512": "-march=x86-64-v4",
    "avx512vnni": "-mavx512vnni",
    "avx512bf16": "-mavx512bf16",
    "avxvnni": "-mavxvnni",
    "neon": "-march=armv8-a",
    "dotprod": "-march=armv8.2-a+dotprod",
}
# What each name of a processor class allows.
LEVELS = {
    "plain": frozenset[str](),
    "avx2": frozenset({"avx2"}),
    "avxvnni": frozenset({"avx2", "avxvnni"}),
    "avx512": frozenset({"avx2", "avx512"}),
    "avx512vnni": frozenset({"avx2", "avx512", "avx512vnni"}),
    "avx512bf16": frozenset({"avx2", "avx512", "avx512vnni", "avx512bf16"}),
    "neon": frozenset({"neon"}),
    "dotprod": frozenset({"neon", "dotprod"}),
}

_CLASSES = {  # the first is the default
    "x86_64": ("avx2", "plain", "avxvnni", "avx512", "avx512vnni", "avx512bf16"),
    "aarch64": ("neon", "dotprod"),
}
_SPELLINGS = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64", "ppc64le": "powerpc64le", "pi": "aarch64"}
_SPELLINGS |= {"win32": "windows", "darwin": "macos"}
_UNSAID = ("gnu", "unknown", "pc", "apple", "raspberry")
_ENDINGS = {"linux": "linux-gnu", "windows": "windows-gnu", "macos": "apple-macos11"}


class Platform(NamedTuple):
    machine: str
    system: str
    instructions: frozenset[str] = frozenset()

    @classmethod
    def here(cls, instructions: frozenset[str] = frozenset()) -> "Platform":
        # Under emulation on Windows the machine is ARM, and the interpreter is not.
        machine = "amd64" if "(AMD64)" in sys.version else platform.machine().lower()
        return cls(_SPELLINGS.get(machine, machine), _SPELLINGS.get(sys.platform, sys.platform), instructions)

    def __str__(self) -> str:
        levels = [name for name, needed in LEVELS.items() if needed <= self.instructions]
        return f"{self.machine}-{self.system}-{levels[-1]}"

    @property
    def is_known(self) -> bool:
        return self.system in _ENDINGS

    @property
    def suffix(self) -> str:
        return {"windows": ".dll", "macos": ".dylib"}.get(self.system, ".so")

    @property
    def flags(self) -> list[str]:
        """They name instruction sets and never a processor, so a cache may be shared by any machines."""
        flags = [f"--target={self.machine}-{_ENDINGS[self.system]}"]
        flags += ["-march=x86-64-v2"] * (self.machine == "x86_64") + ["-mno-outline-atomics"] * (
            self.machine == "aarch64"
        )
        flags += [flag for name, flag in INSTRUCTION_SETS.items() if name in self.instructions]
        flags += ["-mprefer-vector-width=512"] * ("avx512" in self.instructions)
        # The pool's stacks are whole from the start, so Windows need not probe them.
        return [*flags, "-mno-stack-arg-probe" if self.system == "windows" else "-fPIC"]

    def target(self, threads: int) -> Target:
        widths = {"avx512": 16, "avx2": 8, "neon": 8}  # NEON's 32 registers are taken in pairs
        width = next((width for name, width in widths.items() if name in self.instructions), 4)
        return Target("cpu", threads, width, instructions=self.instructions)


def platform_named(name: str) -> Platform:
    """Read a machine, a system and a CPU class, in any order and any usual spelling, each with a default."""
    words = [_SPELLINGS.get(word, word) for word in re.split(r"[-+/ ]", name.lower().replace("x86-64", "x86_64"))]
    words = [word for word in words if word not in _UNSAID]
    systems, machines, levels = ([word for word in words if word in known] for known in (_ENDINGS, _CLASSES, LEVELS))
    system = systems[0] if systems else "linux"
    machine = machines[0] if machines else "aarch64" if system == "macos" else "x86_64"
    level = levels[0] if levels else "dotprod" if (machine, system) == ("aarch64", "macos") else _CLASSES[machine][0]
    if not words or set(words) - {system, machine, level} or level not in _CLASSES[machine]:
        classes = "; ".join(f"{each}: {', '.join(known)}" for each, known in _CLASSES.items())
        raise DeviceError(
            f"There is no target {name!r}. Use native, or MACHINE-SYSTEM[-CLASS] with the system "
            f"{', '.join(_ENDINGS)}. The machines and their CPU classes are {classes}."
        )
    return Platform(machine, system, LEVELS[level])


def instructions_in(bits: int) -> frozenset[str]:
    return frozenset(name for at, name in enumerate(INSTRUCTION_SETS) if bits >> at & 1)


def bits_of(instructions: frozenset[str]) -> int:
    return sum(1 << at for at, name in enumerate(INSTRUCTION_SETS) if name in instructions)

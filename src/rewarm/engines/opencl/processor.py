"""Tell an old PoCL which processor to compile for.

pip's PoCL 3 has LLVM 14, which guesses at newer processors. It calls Zen 5 `generic` and refuses to compile for it,
takes a 13th-generation Core for a `goldmont` without AVX, and Zen 4 for a Zen 3. PoCL 5 goes by the instruction sets.
Older ones have no setting for this, so the name is replaced in the driver's own record of the device.
"""

import ctypes
import os
import re
import sys
from collections.abc import Set
from typing import Any

from rewarm.host import processor_fact

_OLD_POCL = re.compile(r"PoCL [34]\.")
_TARGET = re.compile(r"HSTR: \w+-(x86_64-\w+-linux-gnu)-([\w-]+)$")
_AVX2 = {"avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"}
_AVX512 = _AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
_WORD = ctypes.sizeof(ctypes.c_void_p)
_RECORD_WORDS = 256

_CORRECTED: dict[int, str] = {}


def better_name(name: str, flags: Set[str]) -> str:
    """Return the processor to compile for, given LLVM's guess and the instruction sets that are there."""
    if flags >= _AVX512:
        return "skylake-avx512"
    if flags >= _AVX2:
        return name if name.startswith("znver") else "haswell"
    return "x86-64" if name == "generic" else name


def correct(device: Any) -> None:
    """Call this before the device compiles anything. Where the record is not as expected, nothing is changed."""
    target = _TARGET.search(device.version)
    if sys.platform != "linux" or not target or not _OLD_POCL.search(device.platform.version):
        return
    triple, name = target.groups()
    better = better_name(name, _flags())
    if better != name and (field := _field_after(device.int_ptr, triple, name)):
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p  # the driver may read or free it until the process ends
        ctypes.c_void_p.from_address(field).value = libc.strdup(better.encode())
        _CORRECTED[device.int_ptr] = better


def corrected_name(device: Any) -> str:
    return _CORRECTED.get(device.int_ptr, "")


def _flags() -> set[str]:
    return set(processor_fact("flags").split())


def _field_after(record: int, triple: str, name: str) -> int:
    """Return the address of the pointer to `name` that follows one to `triple`, or 0."""
    reader, writer = os.pipe()
    write = ctypes.CDLL(None).write
    write.argtypes, write.restype = (ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t), ctypes.c_ssize_t

    def read(address: int, size: int) -> bytes:
        # Most fields are no pointers. The system refuses a bad address, where reading it here would crash.
        written = write(writer, address, size)
        return os.read(reader, written) if written > 0 else b""

    def points_at(field: int, text: str) -> bool:
        return read(int.from_bytes(read(field, _WORD), "little"), len(text) + 1) == text.encode() + b"\0"

    try:
        fields = range(record + _WORD, record + _RECORD_WORDS * _WORD, _WORD)
        return next((each for each in fields if points_at(each - _WORD, triple) and points_at(each, name)), 0)
    finally:
        os.close(reader)
        os.close(writer)

"""The processor that an old PoCL compiles for."""

import ctypes
import sys
from types import SimpleNamespace

import pytest

from rewarm.engines.opencl import processor

AVX2 = {"sse2", "avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "movbe", "abm"}
AVX512 = AVX2 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
TRIPLE = "x86_64-unknown-linux-gnu"


@pytest.mark.parametrize(
    ("guess", "flags", "expected"),
    [
        ("generic", AVX512, "skylake-avx512"),
        ("generic", AVX2, "haswell"),
        ("generic", AVX2 - {"fma"}, "x86-64"),
        ("znver3", AVX512, "skylake-avx512"),
        ("znver3", AVX2, "znver3"),
        ("sapphirerapids", AVX512, "skylake-avx512"),
        ("goldmont", AVX2, "haswell"),
        ("goldmont", {"sse2"}, "goldmont"),
    ],
)
def test_the_name_follows_the_instruction_sets(guess, flags, expected):
    assert processor.better_name(guess, flags) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the driver that needs this")
@pytest.mark.parametrize(
    ("driver", "triple", "expected"),
    [("PoCL 3.0", TRIPLE, "haswell"), ("PoCL 3.1", "another", "generic"), ("PoCL 6.0", TRIPLE, "generic")],
)
def test_only_the_expected_record_is_changed(driver, triple, expected, monkeypatch):
    monkeypatch.setattr(processor, "_flags", lambda: AVX2)
    monkeypatch.setattr(processor, "_CORRECTED", {})
    record = (ctypes.c_char_p * 256)(1, 2**63, b"generic", None, triple.encode(), b"generic")
    device = SimpleNamespace(
        version=f"OpenCL 3.0 PoCL HSTR: pthread-{TRIPLE}-generic",
        platform=SimpleNamespace(version=f"OpenCL 3.0 {driver}"),
        int_ptr=ctypes.addressof(record),
    )
    processor.correct(device)
    assert (record[2], record[5]) == (b"generic", expected.encode())
    assert (processor.corrected_name(device) or "generic") == expected

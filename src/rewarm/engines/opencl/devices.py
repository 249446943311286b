"""Find the OpenCL devices, and say why there are none."""

import functools
import os
import platform
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

from rewarm.engines import self_test
from rewarm.engines.device import Device
from rewarm.engines.opencl import pocl, processor
from rewarm.engines.opencl.driver import Driver, identity_of, inherited, kind_of, library, require_own, target_of
from rewarm.errors import DeviceError

_NO_PLATFORM, _NO_DEVICE = -1001, -1


class _Survey(NamedTuple):
    devices: dict[str, Any]
    platforms: list[str]
    failures: list[str]


@functools.cache
def _survey() -> _Survey:
    try:
        cl = library()
    except (ImportError, OSError) as error:
        return _Survey(
            {}, [], [f"PyOpenCL does not load ({error}). Reinstall it: pip install --force-reinstall pyopencl"]
        )
    found, names, failures = [], [], []
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        return _Survey({}, [], [] if error.code == _NO_PLATFORM else [f"Listing the OpenCL platforms failed: {error}"])
    for each in platforms:
        names.append(each.name)
        try:
            found += each.get_devices()
        except cl.Error as error:
            if error.code != _NO_DEVICE:
                failures.append(f"Listing the devices of the OpenCL platform {each.name!r} failed: {error}")
    for device in found:
        processor.correct(device)
    found.sort(key=lambda device: ("gpu", "accelerator", "cpu").index(kind_of(device)))
    return _Survey({f"opencl:{number}": device for number, device in enumerate(found)}, names, failures)


def _obstacle(device: Any) -> str:
    if problem := inherited():
        return problem
    if not device.available or not device.compiler_available:
        return "its driver reports that it is not available, or has no compiler"
    needs_linker = pocl.PLATFORM in device.platform.name and kind_of(device) == "cpu"
    if needs_linker and sys.platform == "linux" and not shutil.which("ld"):
        return "PoCL needs the system linker, ld, which is not on the PATH: install binutils"
    return ""


def tested_identity(device: Any) -> str:
    return f"{identity_of(device)}\n{target_of(device).family}"


def list_devices() -> list[Device]:
    """Return the devices of all platforms, GPUs first. A failed self-test that is on record is a `problem`."""
    return [
        Device(
            name,
            kind_of(device),
            f"{device.name.strip()}, {device.platform.name.strip()} {device.driver_version.strip()}",
            device.global_mem_size,
            ("opencl",),
            _obstacle(device) or self_test.recorded(tested_identity(device)) or "",
            kind_of(device) != "cpu" and bool(device.host_unified_memory),
        )
        for name, device in _survey().devices.items()
    ]


def explain_missing() -> list[str]:
    """Return what keeps devices off the list or from being used, each with its remedy."""
    devices, platforms, failures = _survey()
    notes = list(failures)
    if not platforms and not failures:
        bundled = sys.platform == "linux" and platform.machine() == "x86_64"
        remedy = "pip install 'pyopencl[pocl]'" if bundled else "PoCL (on Debian: apt install pocl-opencl-icd)"
        notes.append(f"No OpenCL driver (ICD) is installed. Install your GPU's, or for the CPU: {remedy}")
    elif "gpu" not in map(kind_of, devices.values()) and any(Path("/dev/dri").glob("renderD*")):
        notes.append("This machine has a GPU that no OpenCL driver lists. Install its vendor's ICD, or Mesa's Rusticl.")
    listed = {device.platform.name for device in devices.values()}
    if "RUSTICL_ENABLE" not in os.environ and any("rusticl" in name.lower() for name in set(platforms) - listed):
        notes.append("Rusticl hides its devices until RUSTICL_ENABLE names their driver, such as radeonsi or iris.")
    return notes + [f"{name}: {_obstacle(device)}" for name, device in devices.items() if _obstacle(device)]


def driver_of(device_name: str) -> Driver:
    require_own()
    return _driver("opencl:0" if device_name == "opencl" else device_name)


@functools.cache
def _driver(name: str) -> Driver:
    devices = _survey().devices
    if name not in devices:
        known = f"The OpenCL devices are {', '.join(devices)}." if devices else " ".join(explain_missing())
        raise DeviceError(f"There is no device {name!r}. {known} `rewarm devices` lists them all.")
    if obstacle := _obstacle(devices[name]):
        raise DeviceError(f"{name} cannot be used: {obstacle}.")
    try:
        return Driver(name, devices[name])
    except library().Error as error:
        raise DeviceError(f"{name} cannot be opened: {error}. Choose another device.") from error

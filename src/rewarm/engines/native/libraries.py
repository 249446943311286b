"""Shared libraries: built once into the cache, loaded from it, and unloaded with their last user."""

import _ctypes
import contextlib
import ctypes
import os
import sys
import weakref
from collections.abc import Callable

from rewarm import host
from rewarm.compiler.executable import Executable
from rewarm.engines.native.targets import Platform
from rewarm.engines.workspace import CompileProgress
from rewarm.errors import DeviceError
from rewarm.files import cache

_SECTION = "libraries"


def _key(platform: Platform, *contents: str) -> str:
    return cache.key_of(cache.fingerprint("engines/native"), *platform.flags, *contents)


def _cached(key: str, build: Callable[[], bytes]) -> bytes:
    binary = cache.get(_SECTION, key)
    if binary is None:
        cache.put(_SECTION, key, binary := build())
    return binary


def has_pool() -> bool:
    return cache.has(_SECTION, _key(Platform.here(), "pool"))


def pool_binary() -> bytes:
    def build() -> bytes:
        from rewarm.engines.native import sources, toolchain

        return toolchain.build({"pool.c": sources.own_file("pool.c")}, Platform.here(), "pool")

    return _cached(_key(Platform.here(), "pool"), build)


def has_kernels(executable: Executable, platform: Platform) -> bool:
    return cache.get(_SECTION, _key(platform, *sorted(executable.kernels))) is not None


def kernel_binary(executable: Executable, platform: Platform, on_compile: CompileProgress | None = None) -> bytes:
    def build() -> bytes:
        from rewarm.engines.native import sources, toolchain

        files = {f"{at}.cl": each for at, each in enumerate(sources.kernel_files(executable.kernels, host.threads()))}
        built: list[str] = []

        def report(file: str) -> None:
            built.extend(files.get(file, ()))
            if on_compile:
                on_compile(len(built), len(executable.kernels))

        report("")
        texts = {file: sources.source_of(kernels) for file, kernels in files.items()}
        return toolchain.build(texts, platform, on_built=report)

    return _cached(_key(platform, *sorted(executable.kernels)), build)


class Library:
    """It is loaded from a private copy, so the cache may be changed or deleted while it runs."""

    def __init__(self, binary: bytes) -> None:
        with contextlib.ExitStack() as stack:
            path = stack.enter_context(cache.scratch_folder()) / f"library{Platform.here().suffix}"
            try:
                path.write_bytes(binary)
                self.functions = ctypes.CDLL(os.fspath(path))
            except OSError as error:
                raise DeviceError(
                    f"Compiled kernels cannot be loaded: {error}. "
                    "Name a folder in REWARM_CACHE that has free disk space, and from which programs may run."
                ) from error
            # Windows cannot delete a library that is loaded.
            later = stack.pop_all() if sys.platform == "win32" else contextlib.ExitStack()
        weakref.finalize(self, _unload, self.functions._handle, later).atexit = False

    def address(self, name: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self.functions, name))


def _unload(handle: int, files: contextlib.ExitStack) -> None:
    with files:
        getattr(_ctypes, "FreeLibrary" if sys.platform == "win32" else "dlclose")(handle)

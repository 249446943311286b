"""Build shared libraries with the Clang and the linkers in `ziglang`, for any platform, with no C library."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rewarm import host
from rewarm.engines.native.targets import Platform
from rewarm.errors import DeviceError
from rewarm.files import cache

# A frame must fit the pool's stacks, which have no guard page.
_COMMON = ("-O2", "-fno-stack-protector", "-Wno-everything", "-Wframe-larger-than=6000000", "-Werror=frame-larger-than")
_LANGUAGES = {
    ".c": ("-std=gnu11", "-ffreestanding", "-nostdinc", "-fvisibility=hidden", f"-I{Path(__file__).parent}"),
    ".cl": ("-cl-std=CL1.2", "-cl-no-stdinc", "-Xclang", "-cl-ext=+cl_khr_fp64"),
}
# Zig would otherwise spend many seconds building its own runtime.
_BARE_DYLIB = ("-dynamic", "-fno-compiler-rt", "-fno-ubsan-rt", "-OReleaseFast", "-fstrip")
_WINDOWS_IMPORTS = {
    "msvcrt": "calloc free memcpy memmove memset fopen fread fclose qsort",
    "kernel32": "AcquireSRWLockExclusive ReleaseSRWLockExclusive WakeConditionVariable SleepConditionVariableSRW "
    "CreateThread WaitForSingleObject CloseHandle SwitchToThread QueryPerformanceCounter QueryPerformanceFrequency "
    "IsProcessorFeaturePresent GetActiveProcessorCount",
}


def zig() -> Path | None:
    spec = importlib.util.find_spec("ziglang")
    return (
        Path(spec.origin).with_name("zig.exe" if sys.platform == "win32" else "zig") if spec and spec.origin else None
    )


def build(
    sources: Mapping[str, str], platform: Platform, name: str = "kernels", on_built: Callable[[str], None] | None = None
) -> bytes:
    """Return the library of `sources`, which are C and OpenCL C by file name. `on_built` hears of each."""
    with cache.scratch_folder() as folder:

        def compiled(file: str) -> str:
            (folder / file).write_text(sources[file], encoding="utf-8")
            # C holds the check of the instruction sets, and so must run without them.
            own = platform.flags if file.endswith(".cl") else platform._replace(instructions=frozenset()).flags
            _run(folder, "clang", *own, *_COMMON, *_LANGUAGES[Path(file).suffix], "-c", file, "-o", f"{file}.o")
            return file

        try:
            with ThreadPoolExecutor(host.threads()) as pool:
                for file in pool.map(compiled, sources):
                    if on_built:
                        on_built(file)
            library = name + platform.suffix
            _link(folder, [f"{file}.o" for file in sources], platform, library)
            return (folder / library).read_bytes()
        except OSError as error:
            raise DeviceError(
                f"Compiling kernels in {folder.parent} failed: {error}. "
                "Free some disk space there, or name another folder in REWARM_CACHE."
            ) from error


def _link(folder: Path, objects: Sequence[str], platform: Platform, library: str) -> None:
    if platform.system == "windows":
        machine = {"x86_64": "i386:x86-64", "aarch64": "arm64"}[platform.machine]
        for dll, names in _WINDOWS_IMPORTS.items():
            (folder / f"{dll}.def").write_text("\n".join([f"LIBRARY {dll}.dll", "EXPORTS", *names.split()]))
            _run(folder, "dlltool", "-m", machine, "-d", f"{dll}.def", "-l", f"{dll}.lib")
        imports = (f"{dll}.lib" for dll in _WINDOWS_IMPORTS)
        _run(
            folder, "lld-link", "-lldmingw", "-dll", "-noentry", "-nodefaultlib", *objects, *imports, f"-out:{library}"
        )
    elif platform.system == "macos":
        output = ("-install_name", f"@rpath/{library}", f"-femit-bin={library}")
        _run(folder, "build-lib", *_BARE_DYLIB, "-target", f"{platform.machine}-macos.11.0", *objects, *output)
    else:
        _run(folder, "ld.lld", "-shared", "-z", "noexecstack", "-soname", library, *objects, "-o", library)


def _run(folder: Path, tool: str, *arguments: str) -> None:
    own = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR", "TMPDIR"), str(folder))  # no home is needed
    done = subprocess.run(
        [str(zig()), tool, *arguments], cwd=folder, env=os.environ | own, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:2000] or f"status {done.returncode}"
        raise DeviceError(
            f"Compiling kernels failed in {tool}: {said}\n"
            f"Check that there is free memory, and disk space in {folder.parent}, or use the torch engine."
        )

"""Write a model's library, header, weights, example and Python module into a folder."""

import hashlib
import math
import pprint
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rewarm import host
from rewarm.compiler.executable import BufferRef, Executable, entry_name
from rewarm.engines.compiled.executables import executable_of, target_for
from rewarm.engines.native import sources, toolchain
from rewarm.engines.native.standalone.literals import braced, string
from rewarm.engines.native.standalone.results import Decoding, Results, Tensor, results_of
from rewarm.engines.native.tables import Buffer, Row, Tables
from rewarm.engines.native.targets import Platform, bits_of
from rewarm.errors import FormatError, ModelError
from rewarm.files.atomic import write_bytes
from rewarm.model.graph import Graph
from rewarm.model.job import Numerics, Spec, prediction_job
from rewarm.model.model import ModelData
from rewarm.model.weights import for_prediction

_ALIGNMENT = 64
_MAX_RANK = 8
_MAGIC = "rewarm weights "
_MATH = """
LINKAGE float rewarm_exp(float x) { return exp(x); }
LINKAGE float rewarm_pow(float x, float y) { return pow(x, y); }
"""


def write(
    model: ModelData,
    graph: Graph,
    folder: Path,
    platform: Platform,
    threads: int,
    numerics: Numerics,
    decoding: Decoding,
) -> list[Path]:
    """`graph` is the model's at the shapes wanted. Work is divided for `threads`, and runs on any number."""
    stem = "model" if platform.system == "windows" else "libmodel"
    library = stem + platform.suffix
    _require_free(folder, (library, "model.h", "model.py", "example.c", "weights.bin"))
    results = results_of(model, graph, decoding)
    specs = {name: Spec(shape) for name, shape in graph.inputs.items()}
    job = prediction_job(replace(graph, names={}), specs, tuple(results.values), numerics)
    weights = for_prediction(model, job.graph)
    executable = executable_of(job, target_for(job, platform.target(threads)))
    state = {name: np.asarray(weights[name], spec.dtype) for name, spec in job.state().items()}
    block = _Block(executable, state)
    inputs = [Tensor(name, shape) for name, shape in graph.inputs.items()]
    network = "\n".join(_network(executable, block, inputs, results, model.labels, platform))
    files = {
        f"{at}.cl": sources.source_of(kernels, exported=False)
        for at, kernels in enumerate(sources.kernel_files(executable.kernels, host.threads()))
    }
    files["math.cl"] = sources.source_of({}, exported=False, more=_MATH)
    files["model.c"] = _own("model.c").replace("// NETWORK", network)
    module = _own("model.py.in").replace('"$preparation"', pprint.pformat(_preparation(model), compact=True))
    contents = {
        library: [toolchain.build(files, platform, stem)],
        "weights.bin": block.chunks,
        "model.py": [module.replace("$library", library).encode()],
        **{name: [_own(name).encode()] for name in ("model.h", "example.c")},
    }
    for name, chunks in contents.items():
        write_bytes(folder / name, *chunks)
    return [folder / name for name in contents]


def _own(name: str) -> str:
    return sources.own_file(name, __package__)


def _require_free(folder: Path, names: Iterable[str]) -> None:
    """An earlier library may be replaced, and nothing else."""
    if folder.exists() and not folder.is_dir():
        raise FormatError(f"{folder} is a file. Name a folder for the library.")
    taken = [name for name in names if (folder / name).exists()]
    if "weights.bin" in taken:
        with (folder / "weights.bin").open("rb") as file:
            taken = [] if file.read(len(_MAGIC)) == _MAGIC.encode() else taken
    if taken:
        raise FormatError(f"{folder / taken[0]} exists, and is no part of a compiled model. Choose another folder.")


def _preparation(model: ModelData) -> dict[str, object]:
    mean = model.picture.mean
    means = mean.array.reshape(len(mean.array) if mean.shape else 1, -1).mean(1).tolist() if mean else None
    return {name: value for name, value in (vars(model.picture) | {"mean": means}).items() if value}


class _Block:
    """Where each buffer lies in the library's one block of memory, whose start is the weights file."""

    def __init__(self, executable: Executable, state: Mapping[str, np.ndarray]) -> None:
        stored: dict[Buffer, bytes] = {("state", name): array.tobytes() for name, array in state.items()}
        stored["constants", 0] = executable.constants
        layout = repr([(buffer, len(content)) for buffer, content in stored.items()]).encode()
        self.signature = _MAGIC + hashlib.sha256(layout + executable.constants).hexdigest()[:32]
        self.chunks = [self.signature.encode().ljust(_ALIGNMENT, b"\0")]
        self.offsets, self.size = dict[Buffer, int](), _ALIGNMENT
        for buffer, content in stored.items():
            self.chunks += [content, bytes(self._place(buffer, len(content)))]
        self.weight_bytes = self.size
        for at, size in enumerate(executable.slabs):
            self._place(("scratch", at), size)

    def _place(self, buffer: Buffer, size: int) -> int:
        """Return the padding that follows it."""
        self.offsets[buffer], padding = self.size, -size % _ALIGNMENT
        self.size += size + padding
        return padding

    def address(self, ref: BufferRef, more: int = 0) -> str:
        return f"(float *)(block + {self.offsets[ref.space, ref.key] + ref.offset + more})"


def _network(
    executable: Executable,
    block: _Block,
    inputs: Sequence[Tensor],
    results: Results,
    labels: Sequence[str],
    platform: Platform,
) -> Iterator[str]:
    tables, needed = Tables(executable), ", ".join(sorted(platform.instructions))
    lacking = f"This library needs a CPU with {needed}, which this one lacks. Compile the model for a lower --target."
    constants = {
        "INSTRUCTIONS": bits_of(platform.instructions),
        "LACKING": string(lacking),
        "WEIGHT_BYTES": block.weight_bytes,
        "CANDIDATES_AT": block.size,
        "MAX_CANDIDATES": results.candidates,
    }
    yield from (f"#define {name} {value}" for name, value in constants.items())
    yield f"static const char SIGNATURE[] = {string(block.signature)};"
    yield f"static const char *const LABELS[] = {braced([*map(string, labels), 0])};"
    yield f"static const ModelTensor INPUTS[] = {_tensors(inputs)}, OUTPUTS[] = {_tensors(results.tensors)};"
    yield f"static const i64 BUFFER_OFFSETS[] = {braced([*(block.offsets[each] for each in tables.buffers), 0])};"
    yield f"static const i64 WORDS[] = {braced([*tables.words, 0])};"
    yield from (f"void {entry_name(digest)}(char *const *, const i64 *, u32, u32);" for digest in executable.kernels)
    yield f"static const Launch PROLOGUE[] = {_launches(tables.prologue)}, LAUNCHES[] = {_launches(tables.launches)};"
    yield "static void start(char *block, const float *const *inputs) {"
    numbers = {each.name: at for at, each in enumerate(inputs)}
    for upload in executable.uploads:
        for name, offset in upload.offsets.items():
            at = numbers[name]
            yield f"memcpy({block.address(upload.place, offset)}, inputs[{at}], 4 * INPUTS[{at}].size);"
    yield "}\nstatic void finish(char *block, Candidate *candidates, float *const *outputs, long long *sizes) {"
    yield from (each(lambda value: block.address(executable.outputs[value][0])) for each in results.statements)
    yield "}"


def _tensors(tensors: Sequence[Tensor]) -> str:
    for each in tensors:
        if len(each.shape) > _MAX_RANK:
            raise ModelError(f"{each.name!r} has {len(each.shape)} axes, and a library takes {_MAX_RANK}. Reshape it.")
    rows = ([string(name), len(shape), braced(shape), math.prod(shape), axis] for name, shape, axis in tensors)
    return braced([*map(braced, rows), "{0}"])


def _launches(rows: Sequence[Row]) -> str:
    return braced([*(braced([entry_name(row.kernel), f"WORDS + {row.words}", *row[2:]]) for row in rows), "{0}"])

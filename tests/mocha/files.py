"""Write the files that Mocha and its users would."""

import h5py
import numpy as np


def memory_data(**shapes):
    """A data layer whose tops have these NCHW shapes."""
    arrays = ", ".join(f"zeros(Float32, {', '.join(map(str, shape[::-1]))})" for shape in shapes.values())
    tops, batch = ", ".join(f":{name}" for name in shapes), next(iter(shapes.values()))[0]
    return f"data = MemoryDataLayer(tops=[{tops}], batch_size={batch}, data=Array[{arrays}])\n"


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def write_jld(path, layers, solver=None, suffix="_", listed=False):
    """`suffix` ends the field names. With `listed`, the table is a pair of references, not a compound."""
    with h5py.File(path, "w", userblock_size=512) as file:
        group = file.create_group("_refs")

        def stored(value):
            if isinstance(value, list):
                value = np.array([stored(each) for each in value], h5py.ref_dtype)
            data = np.bytes_(value) if isinstance(value, str) else value
            return group.create_dataset(f"{len(group) + 1:08d}", data=data).ref

        def compound(name, fields):
            values = [stored(each) if isinstance(each, list) else each for each in fields.values()]
            kinds = [h5py.ref_dtype if isinstance(each, h5py.Reference) else type(each) for each in values]
            dtype = np.dtype([(field + suffix, kind) for field, kind in zip(fields, kinds, strict=True)])
            file.create_dataset(name, (), dtype)[()] = np.array(tuple(values), dtype)

        if listed:
            file["params_all"] = np.array([stored(list(layers)), stored(list(layers.values()))], h5py.ref_dtype)
        else:
            compound("params_all", {"keys": list(layers), "values": list(layers.values())})
        if solver:
            compound("solver_state", solver)
    with path.open("r+b") as file:
        file.write(b"Julia data file (HDF5), version 0.1.1")
    return path

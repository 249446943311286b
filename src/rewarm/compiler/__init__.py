"""From a traced step to kernels and a memory plan: `pipeline.compile(trace, target) -> Executable`.

The entry is not imported here, since running a cached executable needs none of the passes.
"""

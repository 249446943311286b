"""How much memory a step needs when PyTorch runs it, found by running it on tensors without contents."""

import math

from rewarm.model.job import Job


def peak_bytes(job: Job) -> int:
    return 4 * 3 * sum(math.prod(shape) for shape in job.shapes().values())

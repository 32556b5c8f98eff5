"""`fn.noise`."""

import numpy as np

from raypipe.batch.column import Column
from raypipe.fn.image.limits import require_finite
from raypipe.fn.image.pixels import PixelOperator
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import RandomOperator, expose, operator
from raypipe.kernels import noise

__all__ = ["gaussian"]


@operator("noise.gaussian")
class Gaussian(PixelOperator, RandomOperator):
    """Add a number from a normal distribution to every element. Integers are rounded and clamped."""

    mean: float | DataNode = 0.0
    stddev: float | DataNode = 1.0

    def compute(self, call: Call, source: Column, target: Column) -> None:
        jobs = np.zeros(len(call), noise.JOB)
        jobs["source"], jobs["target"], jobs["count"] = source.starts, target.starts, source.sizes
        jobs["key"], jobs["sample"] = call.random_key(), call.keys
        for name in "mean", "stddev":
            jobs[name] = call.scalars(name, np.float32)
            require_finite(call, f"`{name}`", jobs[name])
        noise.NOISE.run(call.replica.share, jobs, source.sizes, source.data, target.data)


gaussian = expose(Gaussian)

"""Fast, exact data loading for machine learning: DALI's API on Ray actors."""

from raypipe import debug, errors, fn, math, tfrecord, types
from raypipe.batch.batch import Batch
from raypipe.graph.scope import AttrScope
from raypipe.pipeline import Pipeline, pipeline_def

newaxis = None

__all__ = [
    "AttrScope",
    "Batch",
    "Pipeline",
    "debug",
    "errors",
    "fn",
    "math",
    "newaxis",
    "pipeline_def",
    "tfrecord",
    "types",
]

"""Fast, exact data loading for machine learning: DALI's API on Ray actors."""

from raypipe import debug, errors, fn, math, tfrecord, types
from raypipe.batch.batch import Batch
from raypipe.definition import pipeline_def
from raypipe.graph.scope import AttrScope
from raypipe.pipeline import Pipeline

__all__ = ["AttrScope", "Batch", "Pipeline", "debug", "errors", "fn", "math", "pipeline_def", "tfrecord", "types"]

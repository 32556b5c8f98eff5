"""The driver's side: defining a pipeline, and the ways to read from it."""

from raypipe.conditionals.rewrite import do_not_convert
from raypipe.graph.node import DataNode
from raypipe.pipeline.core import Pipeline
from raypipe.pipeline.definition import pipeline_def

__all__ = ["DataNode", "Pipeline", "do_not_convert", "pipeline_def"]

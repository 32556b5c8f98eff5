"""The part of `Pipeline` that gets its graph: from a `with` block, a function, a subclass or JSON."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, Self

from raypipe.conditionals.rewrite import converted, package_of
from raypipe.errors import GraphError
from raypipe.graph import serialization, trace
from raypipe.graph.graph import Graph, as_outputs
from raypipe.graph.node import DataNode
from raypipe.runtime import eager


class GraphBuilder(ABC):
    def __init__(self, conditionals: bool, debug: bool) -> None:
        self._conditionals, self._debug = conditionals, debug
        self._trace = trace.Trace()
        self._definition: eager.Definition | None = None
        self._returned: tuple[list[DataNode], tuple[str, ...] | None] | None = None
        self._returns_one_node = False

    def __enter__(self) -> Self:
        trace.push(self._trace, self)
        return self

    def __exit__(self, *exception: object) -> None:
        trace.pop()

    def set_outputs(self, *outputs: Any) -> None:
        """Each output is a node or a constant. One dict names the outputs."""
        if self._is_built:
            raise GraphError("The pipeline is already built, so its outputs cannot change.")
        with self:
            self._returned = as_outputs(
                outputs[0] if len(outputs) == 1 and isinstance(outputs[0], Mapping) else outputs
            )

    def define_graph(self) -> Any:
        """A subclass can connect its operators here, and return the outputs."""
        raise GraphError(
            "The pipeline has no graph. Use @pipeline_def, call `set_outputs`, or override `define_graph`."
        )

    def define(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> None:
        """Take the graph from a function. This is what `@pipeline_def` does."""
        function = converted(function, package_of(function)) if self._conditionals else function

        def definition(under: trace.Trace) -> tuple[list[DataNode], tuple[str, ...] | None]:
            trace.push(under, self)
            try:
                returned = function(*arguments, **keywords)
                self._returns_one_node = isinstance(returned, DataNode)
                return as_outputs(returned)
            finally:
                trace.pop()

        if self._debug:
            self._definition = definition
        else:
            self._returned = definition(self._trace)

    def serialize(self, filename: str | os.PathLike[str] | None = None) -> str:
        """The graph, and the settings that decide its results, as versioned JSON."""
        text = serialization.dumps(self._traced_graph(), self._saved_settings())
        if filename is not None:
            Path(filename).write_text(text, "utf-8")
        return text

    @classmethod
    def deserialize(
        cls,
        serialized_pipeline: str | bytes | None = None,
        filename: str | os.PathLike[str] | None = None,
        *,
        trusted_modules: Collection[str] = (),
        **settings: Any,
    ) -> Self:
        """Load a graph. Its Python operators must come from `trusted_modules`, or from modules inside them."""
        if (serialized_pipeline is None) == (filename is None):
            raise ValueError("Give either the serialized text or `filename`.")
        text = Path(filename).read_bytes() if filename is not None else serialized_pipeline
        loader = serialization.Loader(text or "", trusted_modules)
        with loader.damage_reported(), cls._blank(**{**loader.settings(), **settings}) as pipeline:
            pipeline.set_outputs(*loader.trace())
        return pipeline

    @classmethod
    @abstractmethod
    def _blank(cls, **settings: Any) -> Any:
        """A pipeline with no graph yet."""

    @property
    @abstractmethod
    def _is_built(self) -> bool: ...

    @abstractmethod
    def _saved_settings(self) -> dict[str, Any]:
        """The settings that decide the graph's results."""

    def _graph_to_build(self) -> Graph:
        if self._debug and not self._definition and not self._returned:
            self.define(self.define_graph)
        return eager.first_source(self._definition) if self._definition else self._traced_graph()

    def _traced_graph(self) -> Graph:
        if self._debug:
            raise GraphError("With debug=True a pipeline has no fixed graph: it needs a function to call at each step.")
        if self._returned is None:
            self.define(self.define_graph)
        assert self._returned
        return Graph.from_trace(self._trace, *self._returned)

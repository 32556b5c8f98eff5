"""The values that a pipeline's function computes with."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from raypipe.batch.batch import Batch
    from raypipe.graph.operator import Operator

OPERATORS: dict[str, type["Operator"]] = {}
"""Every operator by its name under `fn`. Node methods find theirs here, since `fn` is a higher layer."""


def apply(operator: str, /, *inputs: Any, **arguments: Any) -> "DataNode":
    return OPERATORS[operator](*inputs, **arguments).record()[0]


def _arithmetic(function: str, reflected: bool = False) -> Callable[..., "DataNode"]:
    return lambda *operands: apply("_arithmetic", operands[::-1] if reflected else operands, function=function)


class DataNode:
    """One output of an operator: it stands for a batch that is computed later."""

    def __init__(self, key: str, device: str, producer: "Operator | None" = None) -> None:
        self.key = key
        """The column's name in an envelope."""
        self.device = device
        self.producer = producer
        """`None` in a built graph, so that a stage can travel without everything above it."""
        self.evaluate: Callable[[DataNode], Batch] | None = None
        """Set in debug mode."""

    def __repr__(self) -> str:
        if self.evaluate:
            batch = self.get()
            return "\n".join([repr(batch), *map(str, batch)])
        return f"DataNode({self.producer.title if self.producer else self.key}, device={self.device!r})"

    @property
    def attrs(self) -> dict[str, Any]:
        """The placement and tags that this node's operator was made with."""
        return dict(self.producer.attrs or {}) if self.producer else {}

    def get(self) -> "Batch":
        """In debug mode, a copy of this step's batch."""
        if not self.evaluate:
            raise TypeError("A DataNode has no value yet. With @pipeline_def(debug=True) it has.")
        return self.evaluate(self)

    def gpu(self) -> "DataNode":
        """The same data on the GPU."""
        return self if self.device == "gpu" else apply("_to_gpu", self)

    def cpu(self) -> "DataNode":
        """The same data on the host."""
        return self if self.device == "cpu" else apply("_to_cpu", self)

    def shape(self, *, dtype: Any = None, device: str = "cpu") -> "DataNode":
        """Each sample's shape, as INT64 unless `dtype` says otherwise."""
        shapes = apply("_shape", self, dtype=dtype)
        return shapes.gpu() if device == "gpu" else shapes

    def __getitem__(self, index: Any) -> "DataNode":
        """Index each sample, as in NumPy. An integer, or a slice's bound, may be a node."""
        inputs = [self]

        def bound(value: Any) -> Any:
            if isinstance(value, DataNode):
                inputs.append(value.cpu())
                return f"#{len(inputs) - 1}"
            return "..." if value is Ellipsis else None if value is None else value.__index__()

        try:
            parts = [
                [bound(part.start), bound(part.stop), bound(part.step)] if isinstance(part, slice) else bound(part)
                for part in (index if isinstance(index, tuple) else (index,))
            ]
        except AttributeError:
            raise TypeError(f"A node is indexed with integers, slices, nodes, None and ..., not {index!r}.") from None
        return apply("_subscript", tuple(inputs), index=parts)

    def __iter__(self) -> NoReturn:
        raise TypeError("A DataNode is one output, so it cannot be unpacked or looped over.")

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "A DataNode has a value for each sample, so `if`, `and`, `or` and `not` cannot test it. Use "
            "@pipeline_def(enable_conditionals=True), with the test in a `def` whose source is in a file or "
            "notebook; or use `&`, `|` and `~`."
        )

    __array_ufunc__ = None  # so that `array * node` comes here
    __hash__ = object.__hash__
    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", True)
    __floordiv__, __rfloordiv__ = _arithmetic("quotient"), _arithmetic("quotient", True)
    __mod__, __rmod__ = _arithmetic("fmod"), _arithmetic("fmod", True)
    __pow__, __rpow__ = _arithmetic("power"), _arithmetic("power", True)
    __and__, __rand__ = _arithmetic("bitwise_and"), _arithmetic("bitwise_and", True)
    __or__, __ror__ = _arithmetic("bitwise_or"), _arithmetic("bitwise_or", True)
    __xor__, __rxor__ = _arithmetic("bitwise_xor"), _arithmetic("bitwise_xor", True)
    __lshift__, __rlshift__ = _arithmetic("left_shift"), _arithmetic("left_shift", True)
    __rshift__, __rrshift__ = _arithmetic("right_shift"), _arithmetic("right_shift", True)
    __lt__, __le__ = _arithmetic("less"), _arithmetic("less_equal")
    __gt__, __ge__ = _arithmetic("greater"), _arithmetic("greater_equal")
    __eq__, __ne__ = _arithmetic("equal"), _arithmetic("not_equal")  # type: ignore[assignment]
    __neg__, __pos__ = _arithmetic("negative"), _arithmetic("positive")
    __abs__, __invert__ = _arithmetic("absolute"), _arithmetic("invert")

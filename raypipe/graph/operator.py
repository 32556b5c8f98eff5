"""Operators. One class declares an operator's signature, documentation, checks and computation."""

import copy
import dataclasses
import inspect
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    NoReturn,
    ParamSpec,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
)

from raypipe.errors import GraphError, did_you_mean
from raypipe.graph import trace
from raypipe.graph.node import OPERATORS, DataNode, apply
from raypipe.graph.origin import users_line
from raypipe.graph.scope import AttrScope
from raypipe.types import DALIDataType, ScalarConstant, to_dali_type

if TYPE_CHECKING:
    from raypipe.batch.column import Column
    from raypipe.graph.call import Call

Arguments = ParamSpec("Arguments")
Declared = TypeVar("Declared", bound="type[Operator]")

ESCAPED = (
    "it uses a node that was made inside a branch of an `if`, and so has no value for the other samples. "
    "Assign the node to a variable in both branches."
)
_serials = itertools.count()


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Operator:
    """One use of an operator. Its fields are its arguments, and those that hold nodes are its edges.

    Positional fields are inputs. A keyword field may vary by sample if its type includes `DataNode`.
    """

    device: str | None = None
    name: str | None = None
    attrs: Mapping[str, Any] | None = None
    preserve: bool = False
    guard: DataNode | None = dataclasses.field(default=None, init=False)
    """Inside a branch of an `if`: true for the rows that it runs on."""

    schema: ClassVar[str]
    devices: ClassVar[tuple[str, ...]] = ("cpu", "gpu")
    is_source: ClassVar[bool] = False
    is_variadic: ClassVar[bool] = False
    """Its one positional field is a tuple, which `expose` fills with all the inputs."""
    outside_identity: ClassVar[Collection[str]] = ("device", "name", "attrs", "preserve")
    """Arguments that may change between saving a checkpoint and loading it."""
    is_light: ClassVar[bool] = False
    """It costs so little that one actor keeps up with many that do real work."""
    no_effect: ClassVar[Collection[str]] = ()
    """Arguments that only tune DALI's engine. They are accepted."""
    refused: ClassVar[Mapping[str, Any]] = {}
    """Arguments of DALI's that are not implemented, each with the one value that is accepted."""

    def __post_init__(self) -> None:
        self.outputs: tuple[DataNode, ...] = ()
        self.draw_index: int | None = None
        """Its place among the pipeline's random operators."""

    # What an operator overrides

    def check(self) -> None:
        """Refuse bad arguments, with `fail`."""

    def prepare(self) -> None:
        """Work that is done once, when the pipeline is built."""

    def run(self, call: "Call") -> Sequence["Column"]:
        raise NotImplementedError

    def extends(self, chain: Sequence["Operator"]) -> bool:
        """Whether `run` can also do the work of `chain`, whose last output is this operator's first input."""
        return False

    @property
    def output_count(self) -> int:
        return 1

    @property
    def is_random(self) -> bool:
        return False

    @property
    def sees_the_batch(self) -> bool:
        """A sample's result depends on its neighbours or its step. Then it cannot be cached."""
        return False

    @property
    def keeps_steps_apart(self) -> bool:
        """One that sees the batch must, unless it heeds `call.step_bounds`."""
        return self.sees_the_batch

    @property
    def takes_draw_index(self) -> bool:
        """Whether it draws from the pipeline's seed."""
        return self.is_random

    @property
    def has_side_effects(self) -> bool:
        return self.preserve

    @property
    def only_widens(self) -> bool:
        """Its result is larger than its input, and costs about as much as a copy of that result."""
        return False

    @property
    def uses_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def user_code(self) -> Any:
        """The user's function or object that it calls, if any."""
        return None

    def identity(self) -> dict[str, Any]:
        """What decides its results. Defaults are left out, so that adding an argument breaks no checkpoint."""
        given = {
            field.name: value
            for field in dataclasses.fields(self)
            if field.name not in self.outside_identity and not _is_default(value := getattr(self, field.name), field)
        }
        return {**given, "draw_index": self.draw_index} if self.draw_index else given

    def inputs_for_all_rows(self) -> Iterator[DataNode]:
        return self.edges()

    # What every operator shares

    @property
    def title(self) -> str:
        title = self.schema.lstrip("_") if self.schema.startswith("_") else f"fn.{self.schema}"
        return f"{title} {self.name!r}" if self.name else title

    def message(self, problem: str) -> str:
        return f"{self.title}: {problem}\n  {self.origin}"

    def fail(self, problem: str) -> NoReturn:
        raise GraphError(self.message(problem))

    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def edges(self) -> Iterator[DataNode]:
        """Every node that it reads: inputs first, then per-sample arguments."""
        for field in sorted(dataclasses.fields(self), key=lambda field: bool(field.kw_only)):
            yield from _nodes_in(getattr(self, field.name))

    def rewired(self, rename: Callable[[DataNode], DataNode]) -> Self:
        """A copy with every node, its outputs included, replaced."""
        result = copy.copy(self)
        for name, value in {**self.arguments(), "outputs": self.outputs}.items():
            if isinstance(value, DataNode):
                setattr(result, name, rename(value))
            elif _nodes_in(value):
                setattr(result, name, tuple(map(rename, value)))
        return result

    def record(self) -> tuple[DataNode, ...]:
        """Check the arguments, make the output nodes, and join the pipeline that is being defined."""
        self.origin = users_line()
        for field in dataclasses.fields(self):
            setattr(self, field.name, self._accept(field, getattr(self, field.name)))
        self._choose_device()
        self.attrs = AttrScope.current().get(self.attrs)
        current = trace.current()
        if current and not self.is_source and self.guard is None:
            self.guard = current.guard
        self.check()
        for node in self.inputs_for_all_rows():
            if not covers(node, self.guard):
                self.fail(ESCAPED)
        if self.has_side_effects and not current:
            self.fail("it has side effects, so it must be made inside a pipeline's definition.")
        self.serial = next(_serials)
        device = "cpu" if self.device == "cpu" else "gpu"
        self.outputs = tuple(DataNode(f"{self.serial}.{i}", device, self) for i in range(self.output_count))
        if current:
            current.add(self)
        return self.outputs

    def _accept(self, field: dataclasses.Field[Any], value: Any) -> Any:
        allowed = get_args(field.type)
        if not field.kw_only:
            if value is None and type(None) in allowed:
                return None
            return tuple(map(as_node, value)) if Ellipsis in allowed else as_node(value)
        if isinstance(value, ScalarConstant):
            value = value.value
        if isinstance(value, list | tuple) and _nodes_in(value):
            self.fail(f"`{field.name}` takes one node or plain values, not a list that holds nodes.")
        if isinstance(value, DataNode) and DataNode not in allowed:
            self.fail(f"`{field.name}` cannot vary by sample, so it cannot be a node.")
        if value is None and field.default not in (None, dataclasses.MISSING):
            return field.default  # as in DALI, None means "not given"
        if value is not None and DALIDataType in (field.type, *allowed):
            return to_dali_type(value)
        return value

    def _choose_device(self) -> None:
        inputs = [getattr(self, field.name) for field in dataclasses.fields(self) if not field.kw_only]
        on_gpu = any(node.device == "gpu" for value in inputs for node in _nodes_in(value))
        self.device = self.device or ("gpu" if on_gpu and "gpu" in self.devices else self.devices[0])
        if self.device not in self.devices:
            self.fail(f"`device` must be one of {self.devices}, not {self.device!r}.")
        if on_gpu and self.device != "gpu" and not self.schema.startswith("_"):
            self.fail(f"device={self.device!r} takes CPU input, but the input is on the GPU. Add `.cpu()`.")


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
def operator(schema: str | None = None) -> Callable[[Declared], Declared]:
    """Declare the operator `fn.<schema>`, or without a schema a base that operators share."""

    def declare(cls: Declared) -> Declared:
        dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False)
        if schema:
            cls.schema, OPERATORS[schema] = schema, cls
        return cls

    return declare


@operator()
class RandomOperator(Operator):
    seed: int = -1

    @property
    def is_random(self) -> bool:
        return True


@operator()
class Effect(Operator):
    """It has no outputs, and acts on its step as a whole."""

    is_light = True

    @property
    def output_count(self) -> int:
        return 0

    @property
    def has_side_effects(self) -> bool:
        return True

    @property
    def sees_the_batch(self) -> bool:
        return True


def covers(node: DataNode, guard: DataNode | None) -> bool:
    """Whether `node` has a value in every row that `guard` lets through."""
    own = node.producer.guard if node.producer else None
    while guard is not None and guard is not own and guard.producer:
        guard = guard.producer.guard
    return guard is own


def _is_default(value: Any, field: dataclasses.Field[Any]) -> bool:
    return isinstance(value, str | int | float | tuple | None) and not _nodes_in(value) and value == field.default


def _nodes_in(value: Any) -> list[DataNode]:
    if isinstance(value, list | tuple):
        return [item for item in value if isinstance(item, DataNode)]
    return [value] if isinstance(value, DataNode) else []


def as_node(value: Any) -> DataNode:
    if isinstance(value, list | tuple) and _nodes_in(value):
        raise GraphError(f"Expected one node but got {len(value)}. Unpack them first.\n  {users_line()}")
    if isinstance(value, ScalarConstant):
        return apply("constant", value=value.value, dtype=value.dtype)
    getattr(value, "dtype", None)  # a variable that the branches of an `if` left unusable says why
    return value if isinstance(value, DataNode) else apply("constant", value=value)


def build(cls: type[Operator], *inputs: Any, **arguments: Any) -> Any:
    """Use an operator as `fn` does: no output gives `None`, one a node, and several a list."""
    known = [field.name for field in dataclasses.fields(cls) if field.init]
    for name in [name for name in arguments if name not in known]:
        value = arguments.pop(name)
        if name in cls.refused:
            if value is not None and (isinstance(value, DataNode) or value != cls.refused[name]):
                raise GraphError(f"fn.{cls.schema}: `{name}` is not implemented.\n  {users_line()}")
        elif name not in (*cls.no_effect, "bytes_per_sample_hint"):
            raise TypeError(f"fn.{cls.schema} has no argument {name!r}.{did_you_mean(name, known)}")
    try:
        inspect.signature(cls).bind(*inputs, **arguments)
    except TypeError as error:
        raise TypeError(f"fn.{cls.schema}: {error}") from None
    outputs = cls(*inputs, **arguments).record()
    return list(outputs) if len(outputs) > 1 else next(iter(outputs), None)


def expose(cls: Callable[Arguments, Operator]) -> Callable[Arguments, Any]:
    """The function under `fn` for an operator's class, with the class's signature and documentation."""
    assert isinstance(cls, type) and issubclass(cls, Operator)

    def function(*inputs: Arguments.args, **arguments: Arguments.kwargs) -> Any:
        return build(cls, *((inputs,) if cls.is_variadic else inputs), **arguments)

    parameters = list(inspect.signature(cls).parameters.values())
    if cls.is_variadic:
        parameters[0] = parameters[0].replace(kind=inspect.Parameter.VAR_POSITIONAL, annotation=DataNode)
    function.__name__ = function.__qualname__ = cls.schema.rpartition(".")[2]
    function.__module__, function.__doc__ = cls.__module__, cls.__doc__
    function.__signature__ = inspect.Signature(parameters, return_annotation=DataNode)  # type: ignore[attr-defined]
    return function

"""An augmentation: a function of a batch and a parameter, and the magnitudes that the parameter comes from."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from raypipe import fn, types
from raypipe.errors import GraphError
from raypipe.fn.image.policy_steps import Pick
from raypipe.graph.node import DataNode
from raypipe.graph.operator import build
from raypipe.graph.origin import users_line

_KEEP: Any = object()
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def fail(problem: str) -> NoReturn:
    raise GraphError(f"auto_aug: {problem}\n  {users_line()}")


@dataclasses.dataclass(frozen=True, eq=False)
class SignedBin:
    bin: int | DataNode
    random_sign: DataNode
    """1 where the magnitude is negated."""

    def __getitem__(self, index: int) -> "SignedBin":
        return SignedBin(self.bin[index] if isinstance(self.bin, DataNode) else self.bin, self.random_sign[index])


def signed_bin(
    magnitude_bin: int | DataNode,
    random_sign: DataNode | None = None,
    seed: int | None = None,
    shape: Sequence[int] | None = None,
) -> SignedBin:
    """Pair a bin with a sign, which is drawn for each sample unless it is given."""
    if random_sign is None:
        random_sign = fn.random.coin_flip(seed=-1 if seed is None else seed, shape=shape or None, dtype=types.INT32)
    elif seed is not None or shape is not None:
        fail("`seed` and `shape` are for drawing a sign, so they cannot go with `random_sign`.")
    return SignedBin(magnitude_bin, random_sign)


@dataclasses.dataclass(frozen=True, eq=False)
class Augmentation:
    """`op(data, parameter, ...)`, with the parameter `mag_to_param(magnitude)`. `@augmentation` makes one."""

    op: Callable[..., DataNode]
    mag_range: tuple[float, float] | NDArray[Any] | None = None
    """The magnitudes of the first and last bin, or an array with each bin's."""
    randomly_negate: bool | None = None
    mag_to_param: Callable[[Any], ArrayLike] | None = None
    param_device: str | None = None
    """"cpu" (the default), "gpu", or "auto" for the device of the data."""
    name: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.op.__name__)
        try:
            inspect.signature(self.op).bind_partial("data", "parameter")
        except TypeError:
            fail(f"`{self.name}` must take two positional arguments: the data and a parameter.")
        if self.param_device not in (None, "cpu", "gpu", "auto"):
            fail(f"`param_device` is 'cpu', 'gpu' or 'auto', not {self.param_device!r}.")

    def augmentation(
        self,
        mag_range: tuple[float, float] | NDArray[Any] | None = _KEEP,
        randomly_negate: bool | None = _KEEP,
        mag_to_param: Callable[[Any], ArrayLike] | None = _KEEP,
        param_device: str | None = _KEEP,
        name: str = _KEEP,
    ) -> Self:
        """The same function with other settings."""
        names = [field.name for field in dataclasses.fields(Augmentation)][1:]
        values: tuple[Any, ...] = mag_range, randomly_negate, mag_to_param, param_device, name
        changes = {name: value for name, value in zip(names, values, strict=True) if value is not _KEEP}
        return dataclasses.replace(self, **changes)

    def __call__(
        self,
        data: DataNode,
        *,
        magnitude_bin: int | DataNode | SignedBin | None = None,
        num_magnitude_bins: int | None = None,
        **arguments: Any,
    ) -> DataNode:
        """Apply it at one bin's magnitude. The function gets those of `arguments` that it takes."""
        arguments = self.taken_from(arguments)
        try:
            inspect.signature(self.op).bind(data, None, **arguments)
        except TypeError as error:
            fail(f"`{self.name}` is {error}.")
        if self.mag_range is None:
            return self.op(data, None, **arguments)
        if magnitude_bin is None:
            fail(f"`{self.name}` needs a `magnitude_bin`.")
        parameter = self._parameter(magnitude_bin, self._magnitudes(num_magnitude_bins))
        on_gpu = (data.device if self.param_device == "auto" else self.param_device) == "gpu"
        return self.op(data, parameter.gpu() if on_gpu else parameter, **arguments)

    def taken_from(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        parameters = list(inspect.signature(self.op).parameters.values())
        takes_all = parameters[-1].kind == inspect.Parameter.VAR_KEYWORD
        names = {parameter.name for parameter in parameters[2:] if parameter.kind in _BY_NAME}
        return {name: value for name, value in arguments.items() if takes_all or name in names}

    def _magnitudes(self, count: int | None) -> NDArray[Any]:
        if isinstance(self.mag_range, np.ndarray):
            if count not in (None, len(self.mag_range)):
                fail(f"`{self.name}` lists {len(self.mag_range)} magnitudes, but there are {count} bins.")
            return self.mag_range
        if count is None or self.mag_range is None or np.shape(self.mag_range) != (2,):
            fail(f"`{self.name}` needs `num_magnitude_bins`, and a `mag_range` of two numbers.")
        return np.linspace(*self.mag_range, count, dtype=np.float32)

    def _parameter(self, given: int | DataNode | SignedBin, magnitudes: NDArray[Any]) -> DataNode:
        """Every parameter that a sample could get is computed now, so that running only looks it up."""
        bin, indices = given.bin if isinstance(given, SignedBin) else given, []
        if isinstance(bin, DataNode):
            indices.append(bin)
        elif 0 <= bin < len(magnitudes):
            magnitudes = magnitudes[bin]
        else:
            fail(f"`{self.name}` has bins from 0 to {len(magnitudes) - 1}, not {bin}.")
        if self.randomly_negate:
            indices.append((given if isinstance(given, SignedBin) else signed_bin(given)).random_sign)
            magnitudes = np.stack([magnitudes, -magnitudes], -1)
        entries = [np.asarray((self.mag_to_param or np.asarray)(magnitude)) for magnitude in magnitudes.flat]
        if len({(entry.shape, entry.dtype) for entry in entries}) > 1 or entries[0].dtype.kind not in "biuf":
            fail(f"the `mag_to_param` of `{self.name}` must give numbers of one shape and type for every magnitude.")
        table = np.reshape(entries, magnitudes.shape + entries[0].shape)
        table = table.astype({"float64": "float32", "int64": "int32"}.get(table.dtype.name, table.dtype.name))
        return build(Pick, indices, table=table) if indices else fn.constant(value=table)


def augmentation(
    function: Callable[..., DataNode] | None = None,
    *,
    mag_range: tuple[float, float] | NDArray[Any] | None = None,
    randomly_negate: bool | None = None,
    mag_to_param: Callable[[Any], ArrayLike] | None = None,
    param_device: str | None = None,
    name: str | None = None,
    augmentation_cls: type[Augmentation] | None = None,
) -> Any:
    """Make an `Augmentation` of a function, as a decorator with or without arguments."""

    def declare(op: Callable[..., DataNode]) -> Augmentation:
        if isinstance(op, Augmentation):
            fail(f"`{op.name}` is an augmentation already. Its method `augmentation` changes its settings.")
        return (augmentation_cls or Augmentation)(
            op, mag_range, randomly_negate, mag_to_param, param_device, name or ""
        )

    return declare if function is None else declare(function)

"""Operators that work on a signal as it is."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from raypipe import types
from raypipe.batch.column import Column
from raypipe.fn.cast import convert
from raypipe.fn.checks import check_choice, check_counts
from raypipe.graph.call import Call
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator, expose, operator
from raypipe.jit import read_only
from raypipe.kernels import waveform
from raypipe.kernels.lines import computable
from raypipe.types import DALIDataType

_BORDERS = {"zero": -1, "clamp": 0, "reflect": 1}


def require_one_channel(call: Call, signals: Column) -> None:
    if signals.ndim != 1:
        call.require(
            (signals.shapes != 1).sum(1) <= 1,
            lambda row: (
                f"it takes one channel, not the shape {signals.shapes[row].tolist()}. Decode with `downmix=True`."
            ),
        )


@operator("preemphasis_filter")
class Preemphasis(Operator):
    """Take `preemph_coeff` times the element before from each element.

    `border` says what comes before the first: "zero", itself ("clamp") or the second ("reflect").
    """

    input: DataNode = field(kw_only=False)
    preemph_coeff: float | DataNode = 0.97
    border: str = "clamp"
    dtype: DALIDataType = types.FLOAT

    def check(self) -> None:
        check_choice(self, "border", _BORDERS)

    def run(self, call: Call) -> Sequence[Column]:
        signals, jobs = call.input(self.input), np.empty(len(call), waveform.JOB)
        result = signals.blank(np.float32)
        jobs["source"], jobs["target"], jobs["count"] = signals.starts, result.starts, signals.sizes
        jobs["border"], jobs["coefficient"] = _BORDERS[self.border], call.scalars("preemph_coeff", np.float32)
        waveform.EMPHASISE.run(call.replica.share, jobs, signals.sizes, computable(signals.data), result.data)
        return [result.holding(convert(result.data, types.to_numpy_type(self.dtype)))]


@operator("nonsilent_region")
class NonsilentRegion(Operator):
    """The start and the length, as INT32, of what is left when silence is cut from both ends of a signal.

    A window of `window_length` is silent if its mean square is more than `-cutoff_db` below `reference_power`, which
    is by default that of the loudest window.
    """

    input: DataNode = field(kw_only=False)
    cutoff_db: float | DataNode = -60.0
    reference_power: float | DataNode | None = None
    window_length: int = 2048

    no_effect = ("reset_interval",)

    @property
    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        check_counts(self, "window_length")

    def run(self, call: Call) -> Sequence[Column]:
        signals, references = call.host_input(self.input), np.zeros(len(call))
        require_one_channel(call, signals)
        if self.reference_power is not None:
            references = call.scalars("reference_power", np.float64)
            call.require(references > 0, lambda row: f"`reference_power` must be positive, and is {references[row]}.")
        ratios = 10 ** (call.scalars("cutoff_db", np.float64) / 10)
        source = read_only(computable(signals.data)), signals.starts, signals.sizes
        regions = waveform.find_sound(*source, int(self.window_length), ratios, references)
        return [call.place(Column.from_array(values.copy())) for values in regions]


preemphasis_filter, nonsilent_region = expose(Preemphasis), expose(NonsilentRegion)

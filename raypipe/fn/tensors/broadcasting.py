"""NumPy's broadcasting, for each sample."""

from raypipe.batch.column import Column, Ints
from raypipe.graph.call import Call
from raypipe.kernels.strided import broadcast, with_leading_ones


def require_broadcast(call: Call, what: str, own: Ints, shapes: Ints) -> None:
    """Reject the samples whose `own` shape cannot be repeated to fill their other one."""
    if own.shape[1] > shapes.shape[1]:
        raise ValueError(f"{what} has {own.shape[1]} dimension(s), and so cannot fill {shapes.shape[1]}")
    if own.shape[1]:
        padded = with_leading_ones(own, shapes.shape[1])
        call.require(
            ((padded == shapes) | (padded == 1)).all(1),
            lambda row: f"{what} has the shape {own[row].tolist()}, which cannot fill {shapes[row].tolist()}.",
        )


def filling(call: Call, what: str, column: Column, shapes: Ints, layout: str = "") -> Column:
    require_broadcast(call, what, column.shapes, shapes)
    return broadcast(call.replica.share, column, shapes, layout)

"""Run one step on an envelope: on the rows of its branch, and with `on_error` applied to its bad samples."""

from collections.abc import Sequence
from concurrent.futures import CancelledError

import numpy as np

from raypipe.batch.column import Column, Ints
from raypipe.graph.call import Call, Rejected, Replica
from raypipe.graph.operator import Operator
from raypipe.runtime.envelope import NAMES, Envelope, failure


def run_step(chain: Sequence[Operator], envelope: Envelope, replica: Replica) -> None:
    last, outputs = chain[-1], None
    while outputs is None:
        rows, columns, count, chosen = envelope.rows, envelope.columns, len(envelope.rows), None
        if last.guard is not None and len(own := np.flatnonzero(columns[last.guard.key].dense())) < count:
            needed = {node.key for member in chain for node in member.edges()} & columns.keys()  # not fused results
            rows, columns, chosen = rows[own], {key: columns[key].take(own) for key in needed}, own
        call = Call(replica, envelope.ticket, rows, columns, chain, last, {})
        outputs = _attempt(call)
        if (names := call.sample_names) is not None:
            envelope.columns.setdefault(NAMES, names if chosen is None else names.spread(chosen, count))
        if call.kept is not None:
            envelope.keep(np.arange(call.kept))
            envelope.ended = not call.kept
            call.rejections = {row: rejection for row, rejection in call.rejections.items() if row < call.kept}
        if call.printed is not None:
            envelope.printed[last.serial] = call.printed
        for node, column in zip(last.outputs, outputs or (), strict=False):
            envelope.columns[node.key] = column if chosen is None else column.spread(chosen, count)
        if call.rejections:
            _drop_rejected(call, np.arange(count) if chosen is None else chosen, envelope)
        elif call.filtered is not None and call.filtered.any():
            envelope.filter_out(np.flatnonzero(call.filtered) if chosen is None else chosen[call.filtered])


def _attempt(call: Call) -> Sequence[Column] | None:
    """The outputs, or `None` if the operator must run again without the rows that it rejected."""
    if not len(call.rows):
        return [Column.from_samples([])] * len(call.operator.outputs)
    try:
        return call.operator.run(call)
    except Rejected:
        return None
    except CancelledError:
        raise
    except Exception as error:
        raise failure(call.operator, error) from error


def _drop_rejected(call: Call, chosen: Ints, envelope: Envelope) -> None:
    kept = np.ones(len(envelope.rows), bool)
    for row, rejection in sorted(call.rejections.items()):
        if call.replica.on_error == "raise" or not rejection.can_skip:
            problem = f"{envelope.sample_name(chosen[row])}: {rejection.problem}"
            raise failure(rejection.operator, rejection.cause, problem)
        envelope.note_bad(chosen[row], rejection.operator.message(rejection.problem))
        kept[chosen[row]] = False
    envelope.keep(kept)

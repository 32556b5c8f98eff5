"""Small steps run as one large batch, which is then cut up, so that Python's costs are paid once for them all."""

from dataclasses import replace
from itertools import pairwise

from raypipe.batch.column import Column
from raypipe.runtime.envelope import Envelope
from raypipe.runtime.replacement import Job

_COPIED_BYTES = 512 << 10


def with_splitting(job: Job) -> Job:
    def run(envelopes: list[Envelope]) -> list[Envelope]:
        tickets, steps = [envelope.ticket for envelope in envelopes], []
        for ticket, result in zip(tickets, job(envelopes), strict=True):
            if not ticket.bounds:
                steps.append(result)
            elif result.error or result.bad:  # each step must hear of its own trouble, and only of that
                steps += job([Envelope.for_ticket(own) for own in ticket.steps()])
            else:
                steps += _split(result)
        return steps

    return run


def _split(merged: Envelope) -> list[Envelope]:
    tickets = merged.ticket.steps()
    pieces = {key: _pieces(column, merged.ticket.bounds) for key, column in merged.columns.items()}
    steps = [Envelope(ticket, merged.rows[: len(ticket.keys)]) for ticket in tickets]
    for number, step in enumerate(steps):
        step.columns = {key: own[number] for key, own in pieces.items()}
        step.seconds, step.peak_bytes = merged.seconds / len(steps), merged.peak_bytes // len(steps)
    return steps


def _pieces(column: Column, bounds: tuple[int, ...]) -> list[Column]:
    """Small ones are copies, so that keeping a batch does not keep many neighbours. The column is packed."""
    offsets, pieces = [*column.starts[list(bounds[:-1])].tolist(), column.data.size], list[Column]()
    for (first, last), (start, stop) in zip(pairwise(bounds), pairwise(offsets), strict=True):
        data = column.data[start:stop]
        data = data.copy() if data.nbytes < _COPIED_BYTES else data
        if pieces and column.is_dense and len(pieces[-1]) == last - first:
            pieces.append(pieces[-1].with_data(data))
        else:
            shapes, starts = column.shapes[first:last].copy(), column.starts[first:last] - start
            piece = replace(column, data=data, shapes=shapes, starts=starts)
            vars(piece).update(is_packed=True, is_dense=column.is_dense or piece.is_dense)
            pieces.append(piece)
    return pieces

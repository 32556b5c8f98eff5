"""`on_error="replace"`: run the ticket again, with other samples in the rows that were bad."""

from collections.abc import Callable
from dataclasses import replace

from raypipe.errors import OperatorError
from raypipe.runtime.envelope import Envelope
from raypipe.sampling.rng import make_key

_ATTEMPTS = 50

Job = Callable[[list[Envelope]], list[Envelope]]


def with_replacement(job: Job) -> Job:
    def run(envelopes: list[Envelope]) -> list[Envelope]:
        blanks = [_unused(envelope) for envelope in envelopes]
        return [_fill_gaps(job, *pair) for pair in zip(blanks, job(envelopes), strict=True)]

    return run


def _unused(envelope: Envelope) -> Envelope:
    return replace(envelope, columns=dict(envelope.columns), bad=[], printed={})


def _fill_gaps(job: Job, blank: Envelope, result: Envelope) -> Envelope:
    ticket, bad, replaced = blank.ticket, result.bad, set()
    assert ticket.size
    for attempt in range(_ATTEMPTS):
        gaps = result.lost_rows().tolist()
        if result.error or not gaps:
            result.bad = bad  # a bad stand-in is counted when its own turn comes
            return result
        keys = result.ticket.keys.copy()
        for row in gaps:
            keys[row] = int(make_key("replace", ticket.seed, ticket.epoch, ticket.keys[row], attempt)) % ticket.size
        replaced.update(gaps)
        (result,) = job([replace(_unused(blank), ticket=replace(ticket, keys=keys, replaced=tuple(sorted(replaced))))])
    first = next(iter([*bad, *result.bad]), None)
    result.fail(OperatorError(f"{_ATTEMPTS} stand-ins in a row were bad too. It began with {first}"))
    return result

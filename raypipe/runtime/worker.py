"""Runs stages on envelopes. One worker is one replica: a Ray actor, or the consumer's own process."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from raypipe.batch import gpu
from raypipe.batch.column import Column
from raypipe.errors import OperatorError, ResourceError
from raypipe.graph.node import DataNode
from raypipe.graph.operator import Operator
from raypipe.plan.stages import Stage
from raypipe.runtime.envelope import Envelope, described
from raypipe.runtime.ledger import Ledger
from raypipe.runtime.steps import run_step
from raypipe.runtime.threads import Threads
from raypipe.runtime.turns import Turns
from raypipe.runtime.user_objects import UserObjects

Work = Callable[[Sequence[Operator], Envelope, Any], None]

_IO_THREADS = 32  # they wait for remote storage, and start only when needed


class Worker:
    def __init__(self, stages: Sequence[Stage], threads: Threads, device: int | None, on_error: str) -> None:
        """With no `device`, GPU operators run on the CPU."""
        self.threads, self.on_error = threads, on_error
        self.user_objects = UserObjects()
        self.io = Threads(_IO_THREADS)
        self.ledger, self._turns = Ledger(), Turns()
        self._helped: defaultdict[int, float] = defaultdict(float)
        self._kept: dict[object, Any] = {}
        self._stages, self.device = stages, device
        self._busy_with: dict[int, tuple[str, Operator]] = {}
        self._last_heartbeat = time.monotonic()

    @property
    def has_gpu(self) -> bool:
        return self.device is not None

    def share(self, work: Callable[[int], None], rows: Iterable[int]) -> None:
        def beat_and_work(row: int) -> None:
            self.heartbeat()
            work(row)

        helped = self.threads.share(beat_and_work, rows)
        self._helped[threading.get_ident()] += helped

    def heartbeat(self) -> None:
        self._last_heartbeat = time.monotonic()
        self.threads.check_open()

    def lock(self, user_code: Any) -> threading.Lock:
        return self.user_objects.lock(user_code)

    def set_up(self, operator: Operator) -> None:
        self.user_objects.set_up(operator)

    def kept(self, owner: object, make: Callable[[], Any]) -> Any:
        return self._kept.get(owner) or self._kept.setdefault(owner, make())

    def run(
        self,
        envelope: Envelope,
        outputs: Sequence[DataNode] | None = None,
        stages: Sequence[Stage] | None = None,
        before_step: Callable[[Envelope], None] = lambda _: None,
        stays_on_card: bool = False,
    ) -> Envelope:
        """Add this worker's results to the envelope. The worker next to the consumer is given `outputs`."""
        if envelope.error or envelope.ended:
            return envelope
        started = time.perf_counter()
        given = [column for column in envelope.columns.values() if column.on_gpu]
        try:
            with self.on_device():
                self._run_stages(self._stages if stages is None else stages, envelope, before_step)
                envelope.columns = {} if envelope.ended else self._leaving(envelope.columns, outputs, stays_on_card)
        except OperatorError as error:
            envelope.fail(error)
        except MemoryError as error:
            envelope.fail(ResourceError(described(error)))
        del given  # another stream allocated them, and would use their memory again while this one still reads it
        envelope.weigh()
        self.ledger.finish_batch()
        envelope.seconds += time.perf_counter() - started
        return envelope

    def _run_stages(self, stages: Sequence[Stage], envelope: Envelope, before_step: Callable[[Envelope], None]) -> None:
        has_turn = False
        try:
            for stage in stages:
                for step in stage.steps:
                    before_step(envelope)
                    if envelope.ended:
                        return
                    has_turn = self._turns.before(first := step.chain[0], has_turn)
                    seconds = self.run_step(stage.name, step.chain, envelope)
                    if self.device is None:  # with a GPU, any step may have to wait for it
                        self._turns.after(first, seconds)
                    if first.is_source or not first.is_light:  # a view would count its input's memory again
                        envelope.weigh()
                    envelope.forget_all_but(step.live)
        finally:
            self._turns.end(has_turn)

    def run_step(self, stage: str, chain: Sequence[Operator], envelope: Envelope, work: Work = run_step) -> float:
        """Returns the seconds that it took. Work outside any `stage` is not counted."""
        self.heartbeat()
        thread, start, rows, bad = threading.get_ident(), time.time(), len(envelope.rows), len(envelope.bad)
        if chain[0].guard is not None:
            rows = int(np.count_nonzero(envelope.columns[chain[0].guard.key].dense()))
        self._busy_with[thread] = stage, chain[0]
        try:
            self.user_objects.set_up(chain[0])
            work(chain, envelope, self)
        finally:
            del self._busy_with[thread]
        seconds, last, ticket, size = time.time() - start, chain[-1], envelope.ticket, 0
        if stage:
            for node in last.outputs:
                size += envelope.columns[node.key].nbytes if node.key in envelope.columns else 0
            span = (stage, last.serial), thread, start, seconds, ticket.epoch, ticket.step
            self.ledger.note(span, rows, size, len(envelope.bad) - bad, self._helped.pop(thread, 0.0))
        return seconds

    def on_device(self) -> Any:
        """A block whose work on the GPU has finished when it ends."""
        return nullcontext() if self.device is None else gpu.working_on(self.device)

    def stall(self, seconds: float) -> str | None:
        """What it is stuck in, if it has finished no sample and no operator for so long."""
        if time.monotonic() - self._last_heartbeat > seconds:
            for stage, operator in list(self._busy_with.values()):
                return f"Stage {stage!r} has waited {seconds:g} s for " + operator.message("it has not returned.")
        return None

    def close(self) -> None:
        self.threads.close()
        self.io.close()
        self._kept.clear()
        self.user_objects.release()

    def _leaving(
        self, columns: dict[str, Column], outputs: Sequence[DataNode] | None, stays_on_card: bool
    ) -> dict[str, Column]:
        """For the next stage, packed. For the consumer, on their devices and sharing no memory."""
        if outputs is None:
            packed = {key: column.packed() for key, column in columns.items()}
            return {key: one if one.on_gpu and stays_on_card else one.to_host() for key, one in packed.items()}
        result: dict[str, Column] = {}
        addresses: set[int] = set()
        for node in outputs:
            column = columns[node.key].packed()
            column = column.to_gpu() if node.device == "gpu" and self.has_gpu else column.to_host()
            borrowed = not column.on_gpu and not column.data.flags.writeable  # from Ray's object store, or a stream
            if borrowed or (address := column.address) in addresses:
                column = column.copy()
            else:
                addresses.add(address)
            result[node.key] = column
        return result

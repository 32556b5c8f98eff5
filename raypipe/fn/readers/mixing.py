"""`fn.readers.mix`."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raypipe.batch.column import Column, Ints
from raypipe.errors import GraphError
from raypipe.graph.call import Call, Rejected
from raypipe.graph.node import DataNode
from raypipe.graph.operator import build, operator
from raypipe.graph.origin import users_line
from raypipe.graph.sources import Reader
from raypipe.sampling.mixture import Mixture, shares_of, source_seed


@operator("readers.mix")
class Mix(Reader):
    sources: Sequence[Reader]
    picks: Sequence[Sequence[int]]
    """For each source, which of its outputs are mixed."""
    weights: Sequence[float] | None = None
    epoch_size: int | None = None
    source_index: bool = False

    outside_identity = (*Reader.outside_identity, "sources")

    def check(self) -> None:
        super().check()
        self.weights = None if self.weights is None else list(map(float, self.weights))
        weights = self.weights or [1.0]
        if self.weights is not None and len(self.weights) != len(self.sources):
            self.fail(f"there are {len(self.sources)} sources but {len(self.weights)} weights.")
        if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
            self.fail(f"`weights` are finite and not negative, and one is positive; not {weights}.")
        if self.repeat != 1 or (self.epoch_size is not None and self.epoch_size < 1):
            self.fail("the length of an epoch is set by a positive `epoch_size`, not by `repeat`.")
        if any(source.num_shards != 1 or source.repeat != 1 or isinstance(source, Mix) for source in self.sources):
            self.fail("a source cannot be sharded, repeated or a mix itself. Give `num_shards` to the mix.")

    @property
    def output_count(self) -> int:
        return len(self.picks[0]) + self.source_index

    @property
    def is_light(self) -> bool:  # type: ignore[override]
        return all(source.is_light for source in self.sources)

    @property
    def sees_the_batch(self) -> bool:
        return any(source.user_code is not None for source in self.sources)  # as users' code may

    @property
    def is_random(self) -> bool:
        return any(source.is_random for source in self.sources)

    def prepare(self) -> None:
        self.sources = list(map(copy.copy, self.sources))
        for source in self.sources:
            source.outputs, source.random_shuffle = (), source.random_shuffle or self.is_shuffled
            source.prepare()
        orders = tuple(source.order for source in self.sources)
        sizes = [order.size for order in orders]
        shares = shares_of(self.weights or sizes, self.epoch_size or sum(sizes))
        is_shuffled = any(order.shuffled for order in orders)
        self._order = Mixture(sum(sizes), shuffled=is_shuffled, sources=orders, shares=shares)

    @property
    def size(self) -> int:
        return self._order.size

    @property
    def order(self) -> Mixture:
        return self._order

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "sources": [[own.schema, sorted(own.identity().items())] for own in self.sources]}

    def provenance(self) -> object:
        found = [source.provenance() for source in self.sources]
        return found if all(found) else None

    def stamps(self, call: Call, vouched: bool) -> Ints:
        stamps = np.empty(len(call), np.int64)
        for number, rows, own in self._calls(call):
            stamps[rows] = self.sources[number].stamps(own, vouched)
        return stamps

    def run(self, call: Call) -> Sequence[Column]:
        parts, names, chosen = [], [], np.empty(len(call), np.int32)
        for number, rows, own in self._calls(call):
            source, chosen[rows] = self.sources[number], number
            call.replica.set_up(source)
            try:
                outputs = source.run(own)
                parts.append((rows, [outputs[pick] for pick in self.picks[number]]))
            except Rejected:
                pass
            call.rejections.update({int(rows[row]): rejection for row, rejection in own.rejections.items()})
            names.append((rows, own.sample_names))
        if call.rejections or all(column is not None for _, column in names):
            call.sample_names = _interleaved([(rows, own or self._numbered(rows, call)) for rows, own in names])
        call.stop_if_rejected()
        outputs = [_interleaved([(rows, own[pick]) for rows, own in parts]) for pick in range(len(self.picks[0]))]
        return [*outputs, Column.from_array(chosen)][: self.output_count]

    def _calls(self, call: Call) -> Iterator[tuple[int, Ints, Call]]:
        """For each source that has some of the rows: its number, those rows, and a call for them."""
        chosen, keys = self._split(call.ticket.keys)
        later = None if call.ticket.ahead is None else self._split(call.ticket.ahead)
        for number in np.unique(chosen[call.rows]).tolist():
            source, rows = self.sources[number], np.flatnonzero(chosen[call.rows] == number)
            ticket = replace(
                call.ticket,
                epoch=0,  # a source's passes go on across the mix's epochs
                keys=keys,
                size=source.size,
                shuffle_seed=source_seed(call.ticket.shuffle_seed, number),
                ahead=later and later[1][later[0] == number],
            )
            yield number, rows, Call(call.replica, ticket, call.rows[rows], {}, [source], source)

    def _split(self, keys: Ints) -> tuple[Ints, Ints]:
        """Each key's source, and what that source calls it."""
        (turns, indices), firsts = np.divmod(keys, self.size), np.array(self._order.firsts)
        chosen = np.searchsorted(firsts, indices, "right") - 1
        return chosen, turns * np.diff(firsts, append=self.size)[chosen] + indices - firsts[chosen]

    def _numbered(self, rows: Ints, call: Call) -> Column:
        return Column.from_bytes([b"sample %d" % index for index in call.keys[rows] % self.size])


def _interleaved(parts: Sequence[tuple[Ints, Column]]) -> Column:
    forms = {column.kind if column.kind != "tensor" else f"{column.ndim}-D {column.dtype}" for _, column in parts}
    if len(forms) > 1:
        raise TypeError(f"the sources must agree in each output's type and dimensions, but there are {sorted(forms)}")
    return Column.interleaved(parts)


def mix(
    *sources: Any,
    weights: Sequence[float] | None = None,
    epoch_size: int | None = None,
    source_index: bool = False,
    **reader_arguments: Any,
) -> Any:
    """Interleave readers. Each source is what a reader returned, or some of it: a node, a list or a dict.

    An epoch has `epoch_size` samples, by default as many as the sources together, and each source has exactly its
    share by `weights` (by default, by size). A source repeats no sample before it has given them all. The result
    has the sources' form; `source_index` adds a last output (in a dict, "source_index") that numbers them.
    """
    names = list(sources[0]) if sources and isinstance(sources[0], Mapping) else None
    listed = [_nodes(source, names) for source in sources]
    readers = [nodes[0].producer if nodes else None for nodes in listed]
    are_readers = all(isinstance(reader, Reader) for reader in readers)
    if (
        not are_readers
        or len({len(nodes) for nodes in listed}) != 1
        or any(len({n.producer for n in nodes}) > 1 for nodes in listed)
    ):
        raise GraphError(
            "fn.readers.mix: each source is the outputs of one reader, as they came from it, and all have the same "
            f"number or names. To treat sources differently, branch on `source_index`.\n  {users_line()}"
        )
    picks = [[int(node.key.rpartition(".")[2]) for node in nodes] for nodes in listed]
    arguments = {"weights": weights, "epoch_size": epoch_size, "source_index": source_index, **reader_arguments}
    nodes = build(Mix, sources=readers, picks=picks, **arguments)
    if names is None:
        return nodes
    return dict(zip([*names, "source_index"], nodes if isinstance(nodes, list) else [nodes], strict=False))


def _nodes(source: Any, names: list[str] | None) -> list[DataNode]:
    if isinstance(source, Mapping) != (names is not None) or (names and set(source) != set(names)):
        return []
    nodes = [source[name] for name in names] if names else source if isinstance(source, list | tuple) else [source]
    return list(nodes) if all(isinstance(node, DataNode) for node in nodes) else []

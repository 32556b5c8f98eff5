"""Filters act on every column, so they divide a graph into what runs before them and what runs after."""

from collections.abc import Iterable

from raypipe.graph.operator import Effect, Operator, operator
from raypipe.graph.sources import Stream


@operator()
class SampleFilter(Effect):
    """Operators that were made before it see the samples that it drops. Those made after it do not."""


def sections(operators: Iterable[Operator]) -> list[list[Operator]]:
    """Groups that must run one after the other. Each filter is a group, as is whatever lies between two."""
    groups: list[list[Operator]] = [[]]
    for member in operators:
        if isinstance(member, SampleFilter):
            groups += [[member], []]
        else:
            groups[0 if isinstance(member, Stream) else -1].append(member)  # a stream fills a whole batch
    return groups

"""Which places in the order are left, and how writers share them. Plain arithmetic."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from raypipe.writers.manifest import Part


def without_overlaps(parts: Iterable[Part]) -> list[Part]:
    """In order. Of two that share a sample, the earlier stays."""
    kept: list[Part] = []
    for part in sorted(parts, key=lambda part: (part.start, -part.stop)):
        if not kept or part.start >= kept[-1].stop:
            kept.append(part)
    return kept


def gaps(parts: Sequence[Part], size: int) -> list[range]:
    edges = [0, *(edge for part in parts for edge in (part.start, part.stop)), size]
    return [gap for gap in map(range, edges[::2], edges[1::2]) if gap]


def cut(span: range, count: int, batch_size: int) -> list[range]:
    """At most so many even pieces. They meet between batches, so that no batch is computed twice."""
    cuts = {round((span.start + len(span) * piece / count) / batch_size) * batch_size for piece in range(1, count)}
    edges = [span.start, *sorted(edge for edge in cuts if edge in span[1:]), span.stop]
    return [range(*pair) for pair in pairwise(edges)]


def share_out(spans: Sequence[range], writers: int, batch_size: int) -> list[range]:
    """Few and long pieces: each ends in a short file, and costs a reader of blocks a new window."""
    total = sum(map(len, spans))
    return [piece for span in spans for piece in cut(span, round(writers * len(span) / total), batch_size)]

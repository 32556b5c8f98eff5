"""The order of data that is stored in blocks: the blocks are permuted, and mixed a window at a time.

A block that is larger than a window is cut into pieces, which stay in sequence. Any other is one piece.
"""

from dataclasses import dataclass

import numpy as np

from raypipe.sampling.permutation import Ints, part_of, shuffle, shuffle_within


class Blocks:
    def __init__(self, rows: Ints, sizes: Ints, window_bytes: int) -> None:
        """`rows` and `sizes` give each block's samples, of which it has at least one, and bytes in memory."""
        cuts = np.minimum(rows, np.where(sizes > window_bytes, -(-2 * sizes // window_bytes), 1))
        self.block = np.repeat(np.arange(len(rows)), cuts)
        """For each piece, as are the arrays below."""
        number, rows, cuts = np.arange(len(self.block)) - _starts(cuts)[self.block], rows[self.block], cuts[self.block]
        self.start, self.stop = rows * number // cuts, rows * (number + 1) // cuts
        """Rows of the block."""
        self.ends_block = self.stop == rows
        self.sizes = np.maximum(sizes[self.block] // cuts, 1)
        self.first = _starts(self.stop - self.start)
        """The index of its first sample in the data set."""
        self.windows = min(len(self.block), -(-int(self.sizes.sum()) // window_bytes))
        self.lead = int((self.stop - self.start).sum()) // (2 * self.windows) + 1
        self._layouts: dict[int | None, Layout] = {}

    def piece_of(self, indices: Ints) -> Ints:
        return part_of(self.first, indices)

    def layout(self, key: int | None) -> "Layout":
        """For one pass. With no `key`, in the stored order."""
        if (layout := self._layouts.get(key)) is None:
            layout = self._lay_out(key)
            self._layouts = dict([*list(self._layouts.items())[-3:], (key, layout)])
        return layout

    def _lay_out(self, key: int | None) -> "Layout":
        ranks = np.arange(self.block[-1] + 1)
        ranks = ranks if key is None else shuffle(ranks, len(ranks), np.uint64(key))
        pieces, window = np.argsort(ranks[self.block], kind="stable"), np.empty_like(self.block)
        share = -(-int(self.sizes.sum()) // self.windows)
        window[pieces] = np.unique(_starts(self.sizes[pieces]) // share, return_inverse=True)[1]
        pieces = np.argsort(window, kind="stable")  # so that the same pieces always make the same window
        places = _starts((self.stop - self.start)[pieces])
        bounds = np.searchsorted(window[pieces], np.arange(window.max() + 2))
        end = self.first[-1] + self.stop[-1] - self.start[-1]
        shift = np.empty_like(places)
        shift[pieces] = places - self.first[pieces]
        return Layout(key, pieces, places, bounds, np.append(places, end)[bounds], window, shift)


@dataclass(frozen=True, eq=False)
class Layout:
    """One pass's pieces, end to end. A place is a position among their rows."""

    key: int | None
    pieces: Ints
    places: Ints
    """Where each of `pieces` begins."""
    piece_bounds: Ints
    place_bounds: Ints
    """Window `w` lies between entries `w` and `w + 1` of both."""
    window: Ints
    shift: Ints
    """By piece number: its window, and how far its samples' places are from their indices."""

    def mixed(self, positions: Ints) -> Ints:
        """The samples at these positions of the pass."""
        places = shuffle_within(positions, self.place_bounds, np.uint64(self.key or 0) + np.uint64(1))
        return places - self.shift[self.pieces[part_of(self.places, places)]]

    def pieces_in(self, window: int) -> Ints:
        return self.pieces[self.piece_bounds[window] : self.piece_bounds[window + 1]]


def _starts(sizes: Ints) -> Ints:
    return sizes.cumsum() - sizes

"""A plan as a picture: a row for each operator, a frame for each stage, and data flowing down the margin."""

from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Self

from PIL import Image, ImageDraw, ImageFont

from raypipe.graph.node import DataNode
from raypipe.plan.explain import describe
from raypipe.plan.stages import Stage

_ROW, _LANE, _PAD, _TEXT, _OVERSAMPLING = 30, 14, 12, 14, 2
_FILLS = {"cpu": "#dbe9f8", "gpu": "#d5f0d0", "mixed": "#d5f0d0", "output": "#fdf0c8"}
_LINES = {"cpu": "#3b73af", "gpu": "#3f9432"}


class Explanation(str):
    """The plan as text. A notebook shows its picture."""

    _plan: tuple[Sequence[tuple[Stage, str]], Mapping[str, DataNode]]

    @classmethod
    def of(cls, text: str, stages: Sequence[tuple[Stage, str]], outputs: Mapping[str, DataNode]) -> Self:
        explanation = cls(text)
        explanation._plan = stages, outputs
        return explanation

    def picture(self) -> Image.Image:
        return _Drawing(self.partition("\n")[0], *self._plan).image

    def _repr_png_(self) -> bytes:
        self.picture().save(file := BytesIO(), "PNG")
        return file.getvalue()

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class _Drawing:
    def __init__(self, heading: str, stages: Sequence[tuple[Stage, str]], outputs: Mapping[str, DataNode]) -> None:
        self._texts: list[tuple[int, str, str | None]] = [(0, heading, None)]  # row, text and fill
        self._flows: dict[str, tuple[str, list[int]]] = {}  # by node: its device, and the rows that it touches
        frames, fused, row = [], [], 1
        for stage, where in stages:
            self._texts.append((top := row, f"stage {stage.name}: {where}", None))
            for step in stage.steps:
                fused += [(row + 1, row + len(step.chain))] * (len(step.chain) > 1)
                for operator in step.chain:
                    row += 1
                    self._add(row, describe(operator), str(operator.device), [*operator.edges(), *operator.outputs])
            frames.append((top, row))
            row += 1
        for row, (name, node) in enumerate(outputs.items(), row):  # noqa: B020
            self._add(row, f"output {name}", "output", [node])
        lanes = self._lanes()
        self._font = ImageFont.load_default(_TEXT * _OVERSAMPLING)
        self._left = 2 * _PAD + _LANE * (max(lanes.values(), default=0) + 1)
        self._right = self._left + max(self._font.getlength(text) for _, text, _ in self._texts) / _OVERSAMPLING + _PAD
        size = int(self._right + 6 * _PAD), (row + 1) * _ROW + _PAD
        canvas = Image.new("RGB", (size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING), "white")
        self._pen = ImageDraw.Draw(canvas)
        for top, bottom in frames:
            self._box(_PAD / 2, top - 0.4, size[0] - _PAD / 2, bottom + 0.52, "#f4f4f4", "#b5b5b5")
        for top, bottom in fused:
            self._box(self._left - 3, top - 0.48, size[0] - _PAD, bottom + 0.48, "#e9e2f5", "#9b86c4")
            self._write(self._right + 6, (top + bottom) / 2, "fused")
        self._draw_flows(lanes)
        for at, text, fill in self._texts:
            if fill:
                self._box(self._left, at - 0.38, self._right, at + 0.38, fill, "#8a8a8a")
            self._write(self._left + _PAD / 2, at, text)
        self.image = canvas.reduce(_OVERSAMPLING)

    def _add(self, row: int, text: str, kind: str, nodes: Sequence[DataNode]) -> None:
        self._texts.append((row, text, _FILLS[kind]))
        for node in nodes:
            self._flows.setdefault(node.key, (node.device, []))[1].append(row)

    def _lanes(self) -> dict[str, int]:
        """Short flows run nearest to the boxes, and a lane is used again once it is free."""
        taken: list[list[range]] = []
        lanes = {}
        for key, (_, rows) in sorted(self._flows.items(), key=lambda flow: flow[1][1][-1] - flow[1][1][0]):
            if len(rows) > 1:
                own = range(rows[0], rows[-1])
                is_free = [all(own.stop <= other.start or other.stop <= own.start for other in lane) for lane in taken]
                lanes[key] = [*is_free, True].index(True)
                taken += [[]] * (lanes[key] == len(taken))
                taken[lanes[key]].append(own)
        return lanes

    def _draw_flows(self, lanes: Mapping[str, int]) -> None:
        for key, lane in lanes.items():
            device, (source, *targets) = self._flows[key]
            x, colour = self._left - _LANE * (lane + 1), _LINES[device]
            for target in targets:
                path = [(self._left, source + 0.2), (x, source + 0.2), (x, target - 0.2), (self._left, target - 0.2)]
                self._pen.line([self._at(*point) for point in path], colour, 3)
                head = [(self._left, target - 0.2), (self._left - 7, target - 0.32), (self._left - 7, target - 0.08)]
                self._pen.polygon([self._at(*point) for point in head], colour)

    def _at(self, x: float, row: float) -> tuple[float, float]:
        return x * _OVERSAMPLING, (row + 0.6) * _ROW * _OVERSAMPLING

    def _box(self, left: float, top: float, right: float, bottom: float, fill: str, outline: str) -> None:
        self._pen.rounded_rectangle([self._at(left, top), self._at(right, bottom)], 10, fill, outline, 2)

    def _write(self, x: float, row: float, text: str) -> None:
        self._pen.text(self._at(x, row), text.replace("\n", " "), "#1c1c1c", self._font, "lm")

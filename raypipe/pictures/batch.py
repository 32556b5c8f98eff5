"""A contact sheet of one step: its images as they looked before normalising, with labels and boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from raypipe import types
from raypipe.batch.batch import Batch
from raypipe.errors import GraphError
from raypipe.fn.image.crop import CropMirrorNormalize
from raypipe.graph.graph import Graph
from raypipe.graph.node import DataNode

_TILE, _GAP, _CAPTION, _ACROSS, _MOST_NUMBERS, _MOST_BOXES = 224, 4, 20, 8, 4, 500
_COLOURS = "#ff3b30", "#34c759", "#0a84ff", "#ffd60a", "#ff2dd4", "#32e0e0"


def contact_sheet(graph: Graph, step: Sequence[Batch], count: int, ltrb: bool | None) -> Image.Image:
    """Without `ltrb`, boxes are taken to be in the form that the graph's last word on it says."""
    producers = {node.key: operator for operator in graph.operators for node in operator.outputs}
    outputs = [(batch.as_cpu(), producers.get(node.key)) for batch, node in zip(step, graph.outputs, strict=False)]
    outputs += [(batch.as_cpu(), None) for batch in step[len(outputs) :]]
    pictures = [(batch, producer) for batch, producer in outputs if _is_picture(batch)]
    if not pictures or not len(step[0]):
        raise GraphError(f"There is no decoded image to show among the first step's outputs, {list(step)}.")
    if ltrb is None:
        ltrb = next((bool(op.ltrb) for op in reversed(graph.operators) if hasattr(op, "ltrb")), True)
    others = [batch for batch, _ in outputs if not _is_picture(batch)]
    boxes = next(filter(_is_boxes, others), None)
    tiles = []
    for row in range(min(count, len(step[0]))):
        words = [batch.at(row) for batch in others if batch is not boxes and batch.kind != "bytes"]
        names = next((one for one in words if boxes and np.shape(one) == (len(boxes.at(row)),)), None)
        caption = "  ".join(filter(None, (_in_words(one) for one in words if one is not names)))
        for batch, producer in pictures:
            image = _as_image(batch.at(row), batch.layout(), producer)
            tile = ImageOps.contain(image, (_TILE, _TILE))
            if boxes:
                _draw_boxes(tile, image.size, boxes.at(row), names, ltrb)
            tiles.append((tile, caption))
    return _laid_out(tiles)


def _is_boxes(batch: Batch) -> bool:
    shapes = batch.shape()
    return batch.dtype == types.FLOAT and all(len(s) == 2 and s[1] == 4 and s[0] <= _MOST_BOXES for s in shapes)


def _is_picture(batch: Batch) -> bool:
    def fits(shape: tuple[int, ...]) -> bool:
        has_channels = len(shape) == 3 and shape[0 if batch.layout() == "CHW" else 2] <= 4
        return all(shape) and (has_channels or (len(shape) == 2 and (min(shape) > 4 or batch.layout() == "HW")))

    return batch.kind == "tensor" and all(map(fits, batch.shape()))


def _as_image(sample: NDArray[Any], layout: str, producer: object) -> Image.Image:
    pixels = np.atleast_3d(np.moveaxis(sample, 0, 2) if layout == "CHW" else sample)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, 2)
    values = np.nan_to_num(pixels.astype(np.float32))
    if isinstance(producer, CropMirrorNormalize) and DataNode not in (type(producer.mean), type(producer.std)):
        mean, std = (np.resize(np.asarray(value), 3) for value in (producer.mean, producer.std))
        values = (values - producer.shift) / producer.scale * std + mean
        values *= 255 if values.max() <= 1.001 and max(std) <= 1 else 1
    elif pixels.dtype != np.uint8:
        values = (values - values.min()) * 255 / (np.ptp(values) or 1)
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


def _in_words(value: Any) -> str:
    if isinstance(value, str):
        return " ".join(value.split())
    numbers = value.ravel().tolist() if value.size <= _MOST_NUMBERS else []
    return " ".join(f"{number:.3g}" if isinstance(number, float) else str(number) for number in numbers)


def _draw_boxes(tile: Image.Image, size: tuple[int, int], boxes: NDArray[Any], names: Any, ltrb: bool) -> None:
    corners = np.nan_to_num(boxes if ltrb else np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]))
    corners = corners / (1 if corners.max(initial=0) < 2 else size * 2) * (tile.size * 2)
    pen = ImageDraw.Draw(tile)
    for number, (left, top, right, bottom) in enumerate(corners.clip(-_TILE, 2 * _TILE).tolist()):
        colour = _COLOURS[(number if names is None else int(names[number])) % len(_COLOURS)]
        pen.rectangle([min(left, right), min(top, bottom), max(left, right), max(top, bottom)], None, colour, 2)
        if names is not None:
            pen.text((left + 3, top + 2), str(names[number]), colour, font_size=12, stroke_width=1, stroke_fill="black")


def _laid_out(tiles: Sequence[tuple[Image.Image, str]]) -> Image.Image:
    width, height = _TILE + _GAP, _TILE + _GAP + _CAPTION * any(caption for _, caption in tiles)
    sheet = Image.new("RGB", (width * min(len(tiles), _ACROSS), height * -(-len(tiles) // _ACROSS)), "white")
    for number, (tile, caption) in enumerate(tiles):
        cell = Image.new("RGB", (width, height), "white")  # which cuts a long caption off
        cell.paste(tile, ((width - tile.width) // 2, (_TILE + _GAP - tile.height) // 2))
        ImageDraw.Draw(cell).text((_GAP, _TILE + _GAP), caption, "black", font_size=14)
        sheet.paste(cell, (number % _ACROSS * width, number // _ACROSS * height))
    return sheet

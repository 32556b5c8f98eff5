"""`fn.readers.coco`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.batch.column import Column, Ints, starts_of
from raypipe.fn.readers.files import FileReader, joined
from raypipe.formats import coco as annotations
from raypipe.formats import listing, storage
from raypipe.formats.contents import Bytes
from raypipe.formats.indexes import Index, indexes_of
from raypipe.formats.storage import PathLike
from raypipe.graph.call import Call
from raypipe.graph.operator import expose, operator
from raypipe.jit import read_only


@operator("readers.coco")
class Coco(FileReader):
    """Read a COCO data set: each image's bytes, its boxes as (n, 4) and its labels as (n,).

    Boxes are x, y, width, height in pixels; `ltrb` gives corners, and `ratio` shares of the image. Labels number
    the categories from 1 unless `avoid_class_remapping`, and `pipe.reader_meta(name)["categories"]` says which is
    which. `polygon_masks` adds the polygons and their vertices, and `image_ids` the ids.
    """

    annotations_file: PathLike
    images: Sequence[str] | None = None
    ltrb: bool = False
    ratio: bool = False
    avoid_class_remapping: bool = False
    include_iscrowd: bool = True
    size_threshold: float = 0.1
    skip_empty: bool = False
    polygon_masks: bool = False
    image_ids: bool = False

    outside_identity = (*FileReader.outside_identity, "annotations_file", "images")
    refused = {  # noqa: RUF012
        **dict.fromkeys(("masks", "pixelwise_masks", "save_img_ids", "dump_meta_files"), False),
        **dict.fromkeys(("preprocessed_annotations", "meta_files_path"), ""),
        "save_preprocessed_annotations": False,
    }
    no_effect = (*FileReader.no_effect, "save_preprocessed_annotations_dir", "dump_meta_files_path")

    def check(self) -> None:
        if self.file_root is None:
            self.fail("give `file_root`, the folder of the images.")
        super().check()
        self.annotations_file = storage.anchored(self.annotations_file, self.filesystem)

    @property
    def output_count(self) -> int:
        return 3 + 2 * self.polygon_masks + self.image_ids

    def list_files(self) -> Bytes:
        (index,), (self._digest,) = indexes_of(
            [listing.one_file(str(self.annotations_file), self.filesystem)], annotations.index, self.schema
        )
        names, image, boxes = index["names"].tobytes().decode().split("\0")[:-1], index["image"], index["boxes"].copy()
        kept = (boxes[:, 2:] >= np.float32(self.size_threshold)).all(1) & (self.include_iscrowd | ~index["is_crowd"])
        if self.ratio and len(names) and not (index["sizes"] > 0).all():
            raise ValueError(f"`ratio` needs every image's width and height, which {self.annotations_file} lacks")
        units = index["sizes"].reshape(-1, 2) if self.ratio else np.ones((len(names), 2), np.float32)
        boxes[:, 2:] += boxes[:, :2] * self.ltrb
        labels = index["category_ids"] if self.avoid_class_remapping else np.arange(len(index["category_ids"])) + 1
        described = zip(labels.tolist(), index["category_ids"].tolist(), index["category_names"].tolist(), strict=True)
        self._categories = {label: {"id": id_, "name": name} for label, id_, name in described}
        columns = [
            _by_image((boxes / np.tile(units[image], 2))[kept], image[kept], len(names)),
            _by_image(labels[index["category"]][kept].astype(np.int32), image[kept], len(names)),
            *(_polygons(index, kept, units) if self.polygon_masks else ()),
        ]
        if self.image_ids:
            ids = index["ids"]
            columns.append(Column.from_array((ids if (abs(ids) >= 1 << 31).any() else ids.astype(np.int32))[:, None]))
        chosen = self._chosen(names)
        chosen = chosen[columns[0].sizes[chosen] > 0] if self.skip_empty else chosen
        self._columns = [column.with_data(read_only(column.data)).take(chosen) for column in columns]
        return joined([names[number] for number in chosen])

    def _chosen(self, names: list[str]) -> Ints:
        if self.images is None:
            return np.arange(len(names))
        wanted, places = (
            [self.images] if isinstance(self.images, str) else self.images,
            {n: i for i, n in enumerate(names)},
        )
        for name in set(wanted).difference(places):
            raise ValueError(f"{self.annotations_file} has no image {name!r}")
        return np.array([places[name] for name in wanted], np.int64)

    def identity(self) -> dict[str, Any]:
        return {**super().identity(), "annotations": self._digest}

    def meta(self) -> dict[str, Any]:
        return {"categories": self._categories}

    def run(self, call: Call) -> Sequence[Column]:
        return [self.read_files(call), *(column.take(call.keys % self.size).copy() for column in self._columns)]


def _by_image(values: NDArray[Any], image: Ints, images: int) -> Column:
    counts = np.bincount(image, minlength=images)
    return Column.packed_in(values.ravel(), np.column_stack([counts, *(np.full(images, n) for n in values.shape[1:])]))


def _polygons(index: Index, kept: NDArray[np.bool_], units: NDArray[Any]) -> list[Column]:
    """Rows of the object's number in its image and the span of its vertices; and the vertices."""
    (owners, lengths), image = index["polygons"].T, index["image"]
    vertices = index["vertices"][np.repeat(kept[owners], lengths)]
    owners, lengths = owners[kept[owners]], lengths[kept[owners]]
    vertex_image = np.repeat(image[owners], lengths)
    numbers = (kept.cumsum() - 1)[owners] - np.searchsorted(image[kept], image[owners])
    firsts = starts_of(lengths) - np.searchsorted(vertex_image, image[owners])
    polygons = np.column_stack([numbers, firsts, firsts + lengths]).astype(np.int32)
    return [
        _by_image(polygons, image[owners], len(units)),
        _by_image(vertices / units[vertex_image], vertex_image, len(units)),
    ]


coco = expose(Coco)

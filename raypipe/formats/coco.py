"""COCO's annotation files."""

import json
from typing import Any

import numpy as np

from raypipe.formats.indexes import Index
from raypipe.formats.lines import open_text
from raypipe.formats.storage import StoredFile


def index(file: StoredFile) -> Index:
    """Images by id, and objects by image. Objects name their image and category by position."""
    contents, parts = open_text(file), [b""]
    while len(part := contents.view(sum(map(len, parts)), 1 << 26)):
        parts.append(part.tobytes())
    try:
        return _arrays(json.loads(b"".join(parts)))
    except (KeyError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"it is not in COCO's form ({type(error).__name__}: {error})") from None


def _arrays(document: dict[str, Any]) -> Index:
    images, categories = sorted(document["images"], key=lambda image: image["id"]), document.get("categories", [])
    image_of, category_of = ({item["id"]: place for place, item in enumerate(items)} for items in (images, categories))
    if len(image_of) < len(images):
        raise ValueError("two of its images have the same id")
    objects = document.get("annotations", [])
    for item in objects:
        for key, known in ("image_id", image_of), ("category_id", category_of):
            if item[key] not in known:
                raise ValueError(f"annotation {item.get('id')} has {key} {item[key]!r}, which the file does not list")
        if len(item["bbox"]) != 4:
            raise ValueError(f"the bbox of annotation {item.get('id')} is not four numbers")
    objects = sorted(objects, key=lambda item: image_of[item["image_id"]])
    outlines: list[Any] = [
        item["segmentation"] if isinstance(item.get("segmentation"), list) else [] for item in objects
    ]
    polygons = [(owner, polygon) for owner, outline in enumerate(outlines) for polygon in outline]
    if any(len(polygon) % 2 for _, polygon in polygons):
        raise ValueError("a polygon has an odd number of coordinates")
    return {
        "names": np.frombuffer("".join(f"{image['file_name']}\0" for image in images).encode(), np.uint8),
        "ids": np.array([image["id"] for image in images], np.int64),
        "sizes": np.array([(image.get("width", 0), image.get("height", 0)) for image in images], np.float32),
        "category_ids": np.array([category["id"] for category in categories], np.int64),
        "category_names": np.array([category.get("name", "") for category in categories], str),
        "image": np.array([image_of[item["image_id"]] for item in objects], np.int64),
        "category": np.array([category_of[item["category_id"]] for item in objects], np.int64),
        "boxes": np.array([item["bbox"] for item in objects], np.float32).reshape(-1, 4),
        "is_crowd": np.array([bool(item.get("iscrowd")) for item in objects], bool),
        "polygons": np.array([(owner, len(polygon) // 2) for owner, polygon in polygons], np.int64).reshape(-1, 2),
        "vertices": np.fromiter((value for _, polygon in polygons for value in polygon), np.float32).reshape(-1, 2),
    }

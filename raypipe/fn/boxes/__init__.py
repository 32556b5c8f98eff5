"""The operators on boxes and points."""

from raypipe.fn.boxes.cropping import random_bbox_crop
from raypipe.fn.boxes.encoding import box_encoder
from raypipe.fn.boxes.maps import bb_flip, bbox_paste, coord_flip, coord_transform

__all__ = ["bb_flip", "bbox_paste", "box_encoder", "coord_flip", "coord_transform", "random_bbox_crop"]

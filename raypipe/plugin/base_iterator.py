"""What DALI scripts import from this module."""

from enum import Enum


class LastBatchPolicy(Enum):
    FILL = 0
    DROP = 1
    PARTIAL = 2

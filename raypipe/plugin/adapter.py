"""What the frameworks' loaders share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from raypipe.iterator import ShardIterator


class ShardAdapter(ABC):
    """Its length, its epoch and its checkpoints are those of the iterator behind it."""

    @property
    @abstractmethod
    def iterator(self) -> ShardIterator: ...

    def __len__(self) -> int:
        return len(self.iterator)

    def set_epoch(self, epoch: int) -> None:
        self.iterator.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.iterator.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.iterator.load_state_dict(state)

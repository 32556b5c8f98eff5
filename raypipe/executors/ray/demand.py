"""Ask Ray's autoscaler for more of a resource.

The request is a placement group that does not fit yet. It holds nothing while it waits, and ends with its process.
`request_resources` would overwrite other jobs' requests, and keep a killed job's nodes for ever.
"""

import math
import time
from typing import Any

import ray

from raypipe.executors.ray.sizing import Resources, Supply

_MOST_BUNDLES = 256
_PATIENCE_SECONDS = 300.0


class Demand:
    def __init__(self) -> None:
        self._group: Any = None
        self._resource, self._since, self._share = "", 0.0, 1.0

    def ask(self, lacking: Resources, supply: Supply) -> None:
        resource, amount = next(iter(lacking.items()), ("", 0))
        if self._group:
            is_met = self._group.wait(0.01)
            is_overdue = time.monotonic() > self._since + _PATIENCE_SECONDS
            if resource == self._resource and not is_met and not is_overdue:
                return
            self._share /= 2 if is_overdue else 1  # the autoscaler meets a group whole or not at all
            self.withdraw()
        elif resource:
            smallest = min((node[resource] for node in supply.nodes.values() if node.get(resource)), default=1)
            total = supply.free.get(resource, 0) + max(1, amount * self._share)
            unit = max(1, min(int(smallest), math.ceil(total / _MOST_BUNDLES)))
            self._group = ray.util.placement_group([{resource: unit}] * math.ceil(total / unit))
            self._resource, self._since = resource, time.monotonic()

    def withdraw(self) -> None:
        if self._group:
            ray.util.remove_placement_group(self._group)
            self._group = None

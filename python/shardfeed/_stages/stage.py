"""What a stage is."""

from typing import Any, NamedTuple, Protocol

import torch

# A column is `[batches, rows, …]`.
Group = dict[str, torch.Tensor]


class BatchInfo(NamedTuple):
    # The epoch and the offset of the group's first batch.
    position: tuple[int, int]
    # Its arrays, which stay on the host.
    staged: dict[str, Any]


class Stage(Protocol):
    def __call__(self, batch: Group, info: BatchInfo) -> Group:
        """Queues its work on the side stream. It may change `batch` and the tensors in it."""

"""A Loader under Hugging Face Accelerate, in place of a prepared DataLoader."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import recursively_apply, send_to_device

from shardfeed import Loader
from shardfeed._lane_board import LaneBoard

__all__ = ["PreparedLoader", "prepare"]

_LANE_STATES = "lane_states"


class PreparedLoader:
    """Gives the Loader's batches on the accelerator's device, and tells the accelerator which one is the last.

    Its attribute `loader` is the Loader.
    """

    # What Accelerate's gradient state reads. No row is repeated to even the ranks out, so nothing remains to be cut.
    end_of_dataloader = False
    remainder = 0

    def __init__(
        self, accelerator: Accelerator, loader: Loader, prepare_batch: Callable[[Any], Any] | None = None
    ) -> None:
        self.loader = loader
        self._accelerator = accelerator
        self._prepare_batch = prepare_batch
        self._board = LaneBoard(loader) if loader._is_streamed else None

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        gradient_state = self._accelerator.gradient_state
        self.end_of_dataloader = False
        gradient_state._add_dataloader(self)
        try:
            for batch in self.loader:
                self.end_of_dataloader = not self.loader._session.in_pass()
                if self._board is not None:
                    self._board.post()
                batch = send_to_device(batch, self._accelerator.device, non_blocking=True)
                yield batch if self._prepare_batch is None else self._prepare_batch(batch)
        finally:
            gradient_state._remove_dataloader(self)

    def set_epoch(self, epoch: int) -> None:
        """As the Loader's."""
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The Loader's state, and under `Streamed` the lanes of all ranks."""
        return self.loader.state_dict() | ({} if self._board is None else {_LANE_STATES: self._board.collect()})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resumes from what `state_dict` gave."""
        self.loader.load_state_dict(state_dict, lanes=state_dict.get(_LANE_STATES))

    def gather(self, tensors: Any) -> Any:
        """All ranks' rows of tensors that were computed from the last batch, in order and without filler.

        It stands in for `gather_for_metrics`, which needs every rank to have as many rows as the others. A tensor may
        have more rows than the batch, or fewer.
        """

        def gather_one(tensor: torch.Tensor) -> Any:
            tensor = tensor if tensor.dim() else tensor[None]
            rows = len(tensor) if self.loader.valid_rows else 0
            counts = self._accelerator.gather(torch.tensor([rows], device=self._accelerator.device)).tolist()
            padded = tensor.new_zeros((max(*counts, 1), *tensor.shape[1:]))
            padded[:rows] = tensor[:rows]
            shares = self._accelerator.gather(padded).split(len(padded))
            return torch.cat([share[:count] for share, count in zip(shares, counts, strict=True)])

        return recursively_apply(gather_one, tensors, error_on_other_type=True)


def prepare(accelerator: Accelerator, loader: Loader) -> PreparedLoader:
    """Also makes the Loader's position a part of `accelerator.save_state` and `load_state`."""
    prepared = PreparedLoader(accelerator, loader)
    accelerator.register_for_checkpointing(prepared)
    return prepared

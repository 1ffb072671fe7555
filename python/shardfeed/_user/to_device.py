"""Takes whatever the user's callables return to a torch device."""

from typing import Any

import torch

from shardfeed._devices import Device, Event
from shardfeed._user import arrays
from shardfeed._user.ahead import Onward


class ToDevice(Onward):
    def __init__(self, device: Device) -> None:
        self._device = device

    def send(self, batch: Any) -> tuple[Any, Event, list[torch.Tensor]]:
        copies: list[torch.Tensor] = []

        def move(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_cpu:
                return tensor
            copies.append(self._device.copy(self._device.staged(tensor)))
            return copies[-1]

        with self._device.side_stream():
            return arrays.replace(batch, arrays.is_tensor, move), self._device.record(), copies

    def hand_over(self, sent: tuple[Any, Event, list[torch.Tensor]]) -> Any:
        batch, event, copies = sent
        self._device.hand_over(event, copies)
        return batch

    def is_busy(self) -> bool:
        return self._device.is_busy()

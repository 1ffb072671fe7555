"""Stages that give a column its final type and values."""

import torch

from shardfeed._columns import Column, empty_like
from shardfeed._devices import Device
from shardfeed._stages.stage import BatchInfo, Group


class Retype:
    """Gives back the type of a column that crossed as another with the same bits."""

    def __init__(self, column: Column) -> None:
        self._name = column.name
        self._dtype = getattr(torch, str(column.dtype))

    def __call__(self, batch: Group, info: BatchInfo) -> Group:
        return batch | {self._name: batch[self._name].view(self._dtype)}


class Widen:
    """Unsigned numbers, which crossed as signed ones, to int64."""

    def __init__(self, device: Device, column: Column) -> None:
        self._name = column.name
        # It has an axis so that its type wins.
        self._mask = torch.tensor([(1 << 8 * column.item_bytes) - 1], dtype=torch.int64, device=device.device)

    def __call__(self, batch: Group, info: BatchInfo) -> Group:
        narrow = batch[self._name]
        return batch | {self._name: torch.bitwise_and(narrow, self._mask, out=empty_like(narrow, torch.int64))}


class Normalize:
    def __init__(self, device: Device, column: Column, mean: list[float], std: list[float], dtype: str) -> None:
        def by_channel(values: list[float]) -> torch.Tensor:
            tensor = torch.tensor(values, dtype=torch.float32, device=device.device)
            return tensor.view(-1, *[1] * (len(column.shape) - 1))

        self._name = column.name
        self._dtype = getattr(torch, dtype)
        self._fuses = device.fuses
        self._mean = by_channel(mean)
        self._std = by_channel(std)
        self._scale = by_channel([1 / (255 * spread) for spread in std])
        self._shift = by_channel([-middle / spread for middle, spread in zip(mean, std, strict=True)])

    def __call__(self, batch: Group, info: BatchInfo) -> Group:
        pixels = batch[self._name]
        out = empty_like(pixels, self._dtype)
        if self._fuses:
            torch.addcmul(self._shift, pixels, self._scale, out=out)
        else:
            torch.div(pixels.to(torch.float32).div_(255).sub_(self._mean), self._std, out=out)
        return batch | {self._name: out}


class Erase:
    """Fills the boxes that the native threads drew."""

    def __init__(self, device: Device, column: Column, boxes: str, values: list[list[float]]) -> None:
        self._name = column.name
        self._boxes = boxes
        by_channel = torch.tensor(values, dtype=torch.float32, device=device.device)
        self._values = by_channel[:, : column.shape[0], None, None]

    def __call__(self, batch: Group, info: BatchInfo) -> Group:
        images = batch[self._name]
        down, across = (torch.arange(side, device=images.device) for side in images.shape[-2:])
        for box, value in zip(batch[self._boxes].unbind(2), self._values.to(images.dtype), strict=True):
            top, left, bottom, right = box[..., None].unbind(2)
            rows = (down >= top) & (down < bottom)
            columns = (across >= left) & (across < right)
            torch.where(rows[:, :, None, :, None] & columns[:, :, None, None, :], value, images, out=images)
        return batch

"""Decodes JPEGs on the GPU with nvJPEG, through torchvision, and crops and resizes them as the native threads drew."""

import itertools
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torchvision

from shardfeed import _native
from shardfeed._columns import Column
from shardfeed._devices import Device
from shardfeed._errors import UsageError
from shardfeed._stages.resample import resample
from shardfeed._stages.stage import BatchInfo, Group

# The most decoded pixels that are held at once. A single image is far smaller, or it is left to the CPU.
_BUDGET_BYTES = 512 << 20
# A window's first numbers. The file's length is 0 in a row that the CPU decoded.
_LENGTH, _HEIGHT, _WIDTH = range(3)


class Decode:
    """Fills the `views` of one stored column. Each crosses with only the rows that the CPU decoded."""

    def __init__(self, device: Device, views: list[Column], session: _native.Session) -> None:
        self._device = device
        self._views = views
        self._files, self._windows = (views[0].deferred[0][key] for key in ("files", "windows"))
        self._channels = views[0].shape[0]
        self._mode = torchvision.io.ImageReadMode.RGB if self._channels == 3 else torchvision.io.ImageReadMode.GRAY
        # The session holds this stage.
        self._session = weakref.ref(session)
        warnings.filterwarnings("ignore", module=__name__, category=DeprecationWarning)

    def __call__(self, batch: Group, info: BatchInfo) -> Group:
        windows = info.staged[self._windows]
        lengths = windows[:, 0, _LENGTH].astype(np.int64)
        files = torch.split(torch.from_numpy(info.staged[self._files]), lengths.tolist())
        outs = [self._empty(view, len(windows)) for view in self._views]
        refused = []
        for rows in self._within_budget(windows, np.flatnonzero(lengths).tolist()):
            images = dict(zip(rows, self._decode([files[row] for row in rows]), strict=True))
            sizes = windows[:, 0, [_HEIGHT, _WIDTH]].tolist()
            sound = {row: it for row, it in images.items() if it is not None and list(it.shape[1:]) == sizes[row]}
            refused += [row for row in rows if row not in sound]
            if sound:
                self._resample(sound, windows, outs)
        on_cpu = np.flatnonzero(lengths == 0).tolist()
        if refused:
            batch = self._gather_again(batch, info, refused)
            on_cpu = sorted(on_cpu + refused)
        for view, out in zip(self._views, outs, strict=True):
            if on_cpu:
                out[self._device.copy(torch.tensor(on_cpu, device="cpu"))] = batch[view.name][0]
            batch[view.name] = out[None]
        return batch

    def _empty(self, view: Column, rows: int) -> torch.Tensor:
        return torch.empty_strided((rows, *view.shape), view.strides, dtype=torch.uint8, device=self._device.device)

    def _within_budget(self, windows: Any, rows: list[int]) -> Iterator[list[int]]:
        sizes = windows[rows, 0, _HEIGHT] * windows[rows, 0, _WIDTH] * self._channels
        turns = (np.cumsum(sizes) // _BUDGET_BYTES).tolist()
        for _, pairs in itertools.groupby(zip(turns, rows, strict=True), lambda pair: pair[0]):
            yield [row for _, row in pairs]

    def _decode(self, files: list[torch.Tensor]) -> list[torch.Tensor | None]:
        """None for each file that the decoder refuses."""
        # The decoder writes on a stream of its own, into memory that our earlier kernels may still be reading.
        self._device.record().synchronize()
        try:
            return list(torchvision.io.decode_jpeg(files, self._mode, self._device.device))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            half = len(files) // 2
            return [*self._decode(files[:half]), *self._decode(files[half:])] if half else [None]

    def _resample(self, images: dict[int, torch.Tensor], windows: Any, outs: list[torch.Tensor]) -> None:
        places = [(image.data_ptr(), *image.stride(), row) for row, image in images.items()]
        sources = self._device.copy(torch.from_numpy(np.array(places, np.int64)))
        for number, out in enumerate(outs):
            numbers = windows[list(images), number].astype(np.float32)
            resample(sources, self._device.copy(torch.from_numpy(numbers)), out)

    def _gather_again(self, batch: Group, info: BatchInfo, refused: list[int]) -> Group:
        """The CPU decodes those rows too, or says what is wrong with them."""
        session = self._session()
        if session is None:
            raise UsageError("the Loader is closed")
        arrays = session.gather_again(info.position, refused)
        names = [view.name for view in self._views]
        names += [f"{name}_broken" for name in names if f"{name}_broken" in batch]
        return batch | {name: self._device.copy(torch.from_numpy(arrays[name]))[None] for name in names}

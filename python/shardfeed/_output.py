"""Chooses what a batch is made of, and how it reaches its device."""

from typing import Any

from shardfeed import _native
from shardfeed._errors import UsageError, need

_FORMATS = ("torch", "numpy", "jax", "arrow")


class Output:
    def __init__(self, format: str, device: Any, resident: bool) -> None:
        if format not in _FORMATS:
            raise UsageError(f"format must be one of {', '.join(_FORMATS)}, not {format!r}")
        if format != "torch" and (device is not None or resident):
            raise UsageError(f'device and resident go with format="torch", not "{format}"')
        self._wrap = self._uploader = self._device = None
        self._resident = resident
        if format == "torch":
            self._wrap = need("torch", 'format="torch"', ', or pass format="numpy"').from_numpy
        if format == "jax":
            need("jax", 'format="jax"')
            from shardfeed._jax import JaxUploader

            self._uploader = JaxUploader()
        if device is not None or resident:
            from shardfeed import _devices

            parsed = _devices.parse("cpu" if device is None else device)
            self._device = parsed if parsed.type != "cpu" or resident else None
        self.form = "arrow" if format == "arrow" else "tensors" if self._device is None else "narrow"

    def attach(self, session: _native.Session) -> None:
        session.deliver_by(self._wrap, self._uploader)

    def start(self, session: _native.Session, seat: tuple[int, int, int], threads: int | None) -> None:
        if self._device is None:
            return session.start(seat, threads, None, None)
        from shardfeed import _devices, _upload

        device = _devices.open_device(self._device)
        session.deliver_by(None, (_upload.Resident if self._resident else _upload.Uploader)(device, session))
        return session.start(seat, threads, device.placement, device.allocate_staging)

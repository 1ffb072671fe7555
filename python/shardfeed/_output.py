"""Chooses what a batch is made of, and how it reaches its device."""

from collections.abc import Callable
from typing import Any

from shardfeed import _native
from shardfeed._errors import UsageError, need
from shardfeed._pipelines import Pipeline

_FORMATS = ("torch", "numpy", "jax", "arrow")
_LAYOUTS = ("contiguous_format", "channels_last")
_DTYPES = ("bool", *(f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)))


class Output:
    def __init__(self, format: str, device: Any, resident: bool, memory_format: Any) -> None:
        if format not in _FORMATS:
            raise UsageError(f"format must be one of {', '.join(_FORMATS)}, not {format!r}")
        if format != "torch" and (device is not None or resident):
            raise UsageError(f'device and resident go with format="torch", not "{format}"')
        self._format = format
        self._resident = resident
        self._uploader = self._device = None
        self._wraps: dict[str, Callable[[Any], Any]] = {}
        self.channels_last = _is_channels_last(memory_format, format)
        # NumPy has no bfloat16, so its bits come as int16.
        if format == "torch":
            torch = need("torch", 'format="torch"', ', or pass format="numpy"')
            self._wraps = dict.fromkeys(_DTYPES, torch.from_numpy)
            self._wraps["bfloat16"] = lambda bits: torch.from_numpy(bits).view(torch.bfloat16)
        if format == "jax":
            jax = need("jax", 'format="jax"')
            from shardfeed._jax import JaxUploader

            self._wraps["bfloat16"] = lambda bits: bits.view(jax.numpy.bfloat16)
            self._uploader = JaxUploader()
        if device is not None or resident:
            from shardfeed import _devices

            parsed = _devices.parse("cpu" if device is None else device)
            self._device = parsed if parsed.type != "cpu" or resident else None
        self.form = "arrow" if format == "arrow" else "tensors" if self._device is None else "narrow"

    def check(self, pipelines: dict[str, Pipeline]) -> None:
        """Refuses the steps whose results this output cannot hold, or whose packages are missing."""
        for column, pipeline in pipelines.items():
            if (pipeline["normalize"] or {}).get("dtype") == "bfloat16" and "bfloat16" not in self._wraps:
                raise UsageError(
                    f'`{column}` is normalised to bfloat16, which format="{self._format}" does not have\n'
                    'hint: use float16, or format="torch"'
                )
            if (pipeline["decode"] or {}).get("on_device"):
                if self._device is None or self._device.type != "cuda" or self._resident:
                    raise UsageError(
                        f'DecodeImage(device="cuda") decodes `{column}` on the Loader\'s GPU, batch by batch\n'
                        'hint: give the Loader device="cuda", and not resident=True'
                    )
                for package in ("torchvision", "triton"):
                    need(package, 'DecodeImage(device="cuda")', ", or decode on the CPU")

    def attach(self, session: _native.Session) -> None:
        session.deliver_by(self._wraps, self._uploader)

    def start(
        self, session: _native.Session, rank_info: tuple[int, int, int, int], threads: int | None, rows: int
    ) -> None:
        """A batch has up to `rows` rows."""
        if self._device is None:
            return session.start(rank_info, threads, None, 0, None)
        from shardfeed import _devices, _uploads

        device = _devices.open_device(self._device)
        uploads = _uploads.open_uploads(device, session, rows, self._resident)
        session.deliver_by({}, uploads)
        # A group is packed into staging memory of its own.
        lend = device.allocate_staging if uploads.group == 1 else None
        return session.start(rank_info, threads, device.placement, device.niceness, lend)


def _is_channels_last(memory_format: Any, format: str) -> bool:
    layout = _LAYOUTS[0] if memory_format is None else str(memory_format).removeprefix("torch.")
    if layout not in _LAYOUTS:
        raise UsageError(f"memory_format must be torch.channels_last or torch.contiguous_format, not {memory_format!r}")
    if layout == "channels_last" and format not in ("torch", "numpy"):
        raise UsageError(f'memory_format sets strides, which the arrays of format="{format}" do not have')
    return layout == "channels_last"

"""Chooses what a batch is made of, and how it reaches its device."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shardfeed import _native
from shardfeed._config import LoaderConfig
from shardfeed._errors import UsageError, need
from shardfeed._pipelines import Pipeline
from shardfeed._uploader import Uploader
from shardfeed._user.code import UserCode

if TYPE_CHECKING:
    from shardfeed._devices import Device
    from shardfeed._user.work import Work
    from shardfeed._user.workers import Workers

_FORMATS = ("torch", "numpy", "jax", "arrow")
_LAYOUTS = ("contiguous_format", "channels_last")
_DTYPES = ("bool", *(f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)))


class Output:
    def __init__(self, format: str, device: Any, resident: bool, memory_format: Any, code: UserCode) -> None:
        if format not in _FORMATS:
            raise UsageError(f"format must be one of {', '.join(_FORMATS)}, not {format!r}")
        if format != "torch" and (device is not None or resident):
            raise UsageError(f'device and resident go with format="torch", not "{format}"')
        if code.runs_on_host and resident:
            raise UsageError(
                "resident=True gathers on the device, where a worker's callables cannot follow\n"
                "hint: use map_on_device, or set resident=False"
            )
        if code.tails and format == "arrow":
            raise UsageError(
                'format="arrow" has no place for what the callables of transforms return\n'
                'hint: use map, which gets the RecordBatch, or format="numpy"'
            )
        self._code = code
        self._workers: Workers | None = None
        self._format = format
        self._resident = resident
        self._uploader: Uploader | None = None
        self._device = None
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
        # Callables on the host must see finished columns.
        is_narrow = self._device is not None and not code.runs_on_host
        self.form = "arrow" if format == "arrow" else "narrow" if is_narrow else "tensors"

    def check(self, pipelines: dict[str, Pipeline]) -> None:
        """Refuses the steps whose results this output cannot hold, or whose packages are missing."""
        for column, pipeline in pipelines.items():
            runs = [pipeline, *(part for tail in self._code.tails if tail.column == column for _, part in tail.parts)]
            dtypes = [(run["normalize"] or {}).get("dtype") for run in runs if isinstance(run, dict)]
            if "bfloat16" in dtypes and "bfloat16" not in self._wraps:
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
                if self._code.runs_on_host:
                    raise UsageError(
                        f'DecodeImage(device="cuda") decodes `{column}` on the GPU, after the workers have had the '
                        "batch\nhint: use map_on_device in place of callables and map, or decode on the CPU"
                    )
                for package in ("torchvision", "triton"):
                    need(package, 'DecodeImage(device="cuda")', ", or decode on the CPU")

    def attach(self, session: _native.Session) -> None:
        session.deliver_by(self._wraps, self._uploader)

    def work(self, config: LoaderConfig) -> "Work":
        from shardfeed._user.work import Work

        return Work(self._code.tails, self._code.map, config, self._format, self._wraps)

    def start(
        self,
        session: _native.Session,
        config: LoaderConfig,
        rank_info: tuple[int, int, int, int],
        threads: int | None,
    ) -> None:
        device = lend = None
        uploader = self._uploader
        if self._device is not None:
            from shardfeed import _devices

            device = _devices.open_device(self._device)
        if self._code.runs_on_host:
            uploader = self._through_workers(session, config, device)
        elif device is not None:
            from shardfeed._uploads import open_uploads

            uploader = open_uploads(device, session, min(config["batch_size"], session.samples()), self._resident)
            # A group is packed into staging memory of its own.
            lend = device.allocate_staging if uploader.group == 1 else None
        if self._code.map_on_device is not None:
            from shardfeed._user.on_device import OnDevice

            seed = config["order"]["seed"]
            uploader = OnDevice(uploader or Uploader(), self._code.map_on_device, seed, device, session)
        session.deliver_by({} if self.form == "narrow" else self._wraps, uploader)
        session.start(rank_info, threads, device.placement if device else None, device.niceness if device else 0, lend)

    def _through_workers(self, session: _native.Session, config: LoaderConfig, device: "Device | None") -> Uploader:
        from shardfeed._user.ahead import Ahead, Onward

        onward = Onward()
        if device is not None:
            from shardfeed._user.to_device import ToDevice

            onward = ToDevice(device)
        elif self._format == "jax":
            from shardfeed._user.to_jax import ToJax

            onward = ToJax()
        ahead = Ahead(self.work(config), self._code.processes, onward, session)
        self._workers = ahead.workers
        return ahead

    def begin_pass(self) -> None:
        """Forks before the first batch is asked for, while the gathering threads are idle and hold no lock."""
        if self._workers is not None:
            self._workers.start()

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()


def _is_channels_last(memory_format: Any, format: str) -> bool:
    layout = _LAYOUTS[0] if memory_format is None else str(memory_format).removeprefix("torch.")
    if layout not in _LAYOUTS:
        raise UsageError(f"memory_format must be torch.channels_last or torch.contiguous_format, not {memory_format!r}")
    if layout == "channels_last" and format not in ("torch", "numpy"):
        raise UsageError(f'memory_format sets strides, which the arrays of format="{format}" do not have')
    return layout == "channels_last"

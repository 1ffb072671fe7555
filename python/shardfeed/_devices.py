"""Every call that depends on the kind of device. The rest of the GPU path is plain torch."""

import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import torch

from shardfeed import _native, _topology
from shardfeed._errors import UsageError


class Event(Protocol):
    def query(self) -> bool: ...
    def synchronize(self) -> None: ...


class _Finished:
    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass


class Device:
    """Any torch device. Copies block, so there is nothing to wait for afterwards."""

    placement: _topology.Placement | None = None
    # How far the gathering threads lower their priority.
    niceness = 0
    # Whether a kernel less is worth a result that differs from the CPU's in its last bit.
    fuses = False

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def allocate_staging(self, size: int) -> Any:
        """A uint8 numpy array that the device can copy from."""
        return torch.empty(size, dtype=torch.uint8, device="cpu").numpy()

    def free_bytes(self) -> int | None:
        return None

    def side_stream(self) -> contextlib.AbstractContextManager[Any]:
        """Work queued inside runs beside the user's."""
        return contextlib.nullcontext()

    def copy(self, host: torch.Tensor) -> torch.Tensor:
        """Starts a copy into a fresh allocation."""
        return host.to(self.device, copy=True)

    def staged(self, host: torch.Tensor) -> torch.Tensor:
        """In memory that the device can copy from, and that outlasts the copy. Call it on the side stream."""
        return host

    def generators(self) -> list[torch.Generator]:
        """Its own global ones."""
        return []

    def record(self) -> Event:
        """Marks the end of the work that is on the side stream so far."""
        return _Finished()

    def users_stream(self) -> int:
        """Tells the current stream from others. It is asked at every batch."""
        return 0

    def hand_over(self, event: Event, tensors: Iterable[torch.Tensor]) -> None:
        """Makes `tensors` safe to use, and to free, on the user's stream."""

    def is_busy(self) -> bool:
        """Whether the user's stream is known to have work left."""
        return False


class Cuda(Device):
    # The training thread has kernels to launch, and must not queue for a core behind our threads.
    niceness = 5
    fuses = True

    def __init__(self, device: torch.device) -> None:
        super().__init__(torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index))
        # Our kernels are short, and should not wait behind a whole step of the user's.
        self._stream = torch.cuda.Stream(self.device, priority=-1)  # type: ignore[no-untyped-call]
        # torch reports the address of the device that the index means under CUDA_VISIBLE_DEVICES.
        gpu = torch.cuda.get_device_properties(self.device)
        if hasattr(gpu, "pci_bus_id"):
            self.placement = _topology.placement(
                f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
            )

    def allocate_staging(self, size: int) -> Any:
        def allocate() -> Any:
            if self.placement is not None:
                _native.settle(*self.placement)
            # A new thread starts on GPU 0, and would make a context there.
            torch.cuda.set_device(self.device)
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

        # Pages go where the thread that locks them is, and the user's thread is not ours to move.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(allocate).result()

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return torch.cuda.mem_get_info(self.device)[0] + cached

    @contextlib.contextmanager
    def side_stream(self) -> Iterator[None]:
        # Not `torch.cuda.stream`, which is slower, and touches the thread's GPU: maybe one that this rank never uses.
        with torch.cuda.device(self.device.index):
            users = torch.cuda.current_stream(self.device.index)
            torch.cuda.set_stream(self._stream)
            try:
                yield
            finally:
                torch.cuda.set_stream(users)

    def copy(self, host: torch.Tensor) -> torch.Tensor:
        return host.to(self.device, non_blocking=True)

    def staged(self, host: torch.Tensor) -> torch.Tensor:
        return host.contiguous().pin_memory() if 0 in host.stride() else host.pin_memory()

    def generators(self) -> list[torch.Generator]:
        return [torch.cuda.default_generators[self.device.index]]

    def record(self) -> Event:
        event: Event = self._stream.record_event()
        return event

    def users_stream(self) -> int:
        # What Triton and Inductor call. `current_stream` builds an object each time.
        return torch._C._cuda_getCurrentRawStream(self.device.index)

    def hand_over(self, event: Any, tensors: Iterable[torch.Tensor]) -> None:
        stream = torch.cuda.current_stream(self.device.index)
        stream.wait_event(event)
        for tensor in tensors:
            tensor.record_stream(stream)

    def is_busy(self) -> bool:
        return not torch.cuda.current_stream(self.device.index).query()


def trainable() -> contextlib.AbstractContextManager[Any]:
    """A batch that is sent ahead during validation may be trained on."""
    return torch.inference_mode(False) if torch.is_inference_mode_enabled() else contextlib.nullcontext()


def parse(given: Any) -> torch.device:
    try:
        device = torch.device("cuda", given) if type(given) is int else torch.device(given)
    except (RuntimeError, TypeError) as cause:
        raise UsageError(f"device={given!r} is not a torch device: {cause}") from None
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(
            f"device={given!r} needs a GPU that is not available: torch {torch.__version__} sees {count} CUDA devices\n"
            "hint: check the driver and CUDA_VISIBLE_DEVICES, or leave device out"
        )
    return device


def open_device(device: torch.device) -> Device:
    return Cuda(device) if device.type == "cuda" else Device(device)

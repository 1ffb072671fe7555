"""A socket between a rank and a worker. The memory of arrays goes over it as it is, beside a pickle of the rest."""

import io
import os
import pickle
import socket
import struct
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from shardfeed._user.arrays import is_array, is_tensor

_COUNT = struct.Struct("<Q")
# The kernel's limit on the buffers of one call.
_MOST_BUFFERS = 1024
_SOCKET_BYTES = 4 << 20

_open: "weakref.WeakSet[Channel]" = weakref.WeakSet()


def _close_all() -> None:
    """A copy in a forked child would keep the other end from seeing that this one has died."""
    for channel in list(_open):
        channel.close()


os.register_at_fork(after_in_child=_close_all)


class Channel:
    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self._socket = end
        _open.add(self)

    def send(self, parts: list[memoryview]) -> None:
        """`parts` are from `pack`."""
        sizes = struct.pack(f"<{1 + len(parts)}Q", len(parts), *map(len, parts))
        _move([memoryview(sizes), *parts], lambda some: self._socket.sendmsg(some, (), socket.MSG_NOSIGNAL))

    def receive(self) -> list[Any]:
        (count,) = _COUNT.unpack(*self._fill([_COUNT.size]))
        return self._fill([size for (size,) in _COUNT.iter_unpack(*self._fill([count * _COUNT.size]))])

    def _fill(self, sizes: list[int]) -> list[Any]:
        buffers = [np.empty(size, np.uint8) for size in sizes]
        _move([each.data for each in buffers], lambda some: self._socket.recvmsg_into(some, 0, socket.MSG_WAITALL)[0])
        return buffers

    def close(self) -> None:
        self._socket.close()


def _move(views: list[memoryview], call: Callable[[list[memoryview]], int]) -> None:
    """In few calls, for after each a thread must wait for the GIL."""
    left = [view for view in reversed(views) if view.nbytes]
    while left:
        moved = call(left[: -_MOST_BUFFERS - 1 : -1])
        if moved == 0:
            raise EOFError
        while left and moved >= left[-1].nbytes:
            moved -= left.pop().nbytes
        if moved:
            left[-1] = left[-1][moved:]


def pack(value: Any) -> list[memoryview]:
    text = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(text, 5, buffer_callback=buffers.append).dump(value)
    return [text.getbuffer(), *(buffer.raw() for buffer in buffers)]


def unpack(parts: list[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and is_array(value):
            axes = _in_memory_order(value.strides)
            laid_out = value.transpose(axes)
            memory = np.ascontiguousarray(laid_out).reshape(-1).view(np.uint8)
            return _array, (pickle.PickleBuffer(memory.data), value.dtype, laid_out.shape, axes)
        if is_tensor(value) and value.is_cpu and _is_plain(value):
            torch = sys.modules["torch"]
            axes = _in_memory_order(value.stride())
            laid_out = value.detach().as_subclass(torch.Tensor).resolve_conj().permute(axes)
            memory = laid_out.contiguous().as_strided((value.numel(),), (1,)).view(torch.uint8).numpy()
            return _tensor, (memory, value.dtype, tuple(laid_out.shape), axes, type(value), vars(value))
        if (pyarrow := sys.modules.get("pyarrow")) and isinstance(value, pyarrow.RecordBatch):
            # Its own pickle would hold the whole block of which it is a slice.
            sink = pyarrow.BufferOutputStream()
            with pyarrow.ipc.new_stream(sink, value.schema) as writer:
                writer.write_batch(value)
            return _record_batch, (pickle.PickleBuffer(sink.getvalue()),)
        return NotImplemented


def _is_plain(tensor: Any) -> bool:
    return bool(tensor.layout == sys.modules["torch"].strided and not tensor.is_quantized and not tensor.is_nested)


def _in_memory_order(strides: tuple[int, ...]) -> list[int]:
    """So that channels_last survives."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis] if strides[axis] > 0 else -sys.maxsize)


def _undone(axes: list[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def _array(memory: Any, dtype: Any, shape: tuple[int, ...], axes: list[int]) -> Any:
    return np.frombuffer(memory, dtype).reshape(shape).transpose(_undone(axes))


def _tensor(memory: Any, dtype: Any, shape: tuple[int, ...], axes: list[int], kind: Any, state: dict[str, Any]) -> Any:
    import torch

    laid_out = torch.from_numpy(memory).view(dtype).view(shape) if memory.size else torch.empty(shape, dtype=dtype)
    tensor = laid_out.permute(_undone(axes)).as_subclass(kind)
    vars(tensor).update(state)
    return tensor


def _record_batch(memory: Any) -> Any:
    import pyarrow

    return pyarrow.ipc.open_stream(pyarrow.py_buffer(memory)).read_next_batch()

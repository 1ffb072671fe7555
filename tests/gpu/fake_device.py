"""A device with CUDA's rules and the worst timing that they allow: nothing runs until something waits for it."""

import collections
import ctypes

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from shardfeed._devices import Device


class SideStream(TorchDispatchMode):
    """Queues each operation. Until it runs, its result is zeros."""

    def __init__(self, calls):
        super().__init__()
        self.queue, self.done, self.calls = [], 0, calls

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operation.is_view or not any(isinstance(arg, torch.Tensor) for arg in args):
            return operation(*args, **kwargs)
        self.calls["kernel"] += 1
        if operation._schema.is_mutable:
            self.queue.append(lambda: operation(*args, **kwargs))
            return kwargs.get("out", args[0])
        result = operation(*tree_map_only(torch.Tensor, torch.zeros_like, args), **kwargs)
        self.queue.append(lambda: result.copy_(operation(*args, **kwargs)))
        return result

    def run_to(self, end):
        while self.done < end:
            self.queue[self.done]()
            self.queue[self.done], self.done = None, self.done + 1


class Event:
    def __init__(self, stream):
        self.stream, self.end = stream, len(stream.queue)

    def query(self):
        return self.stream.done >= self.end

    def synchronize(self):
        self.stream.run_to(self.end)


class FakeDevice(Device):
    fuses = True

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.calls = collections.Counter()
        self.stream, self.staging, self.copied = SideStream(self.calls), [], []
        self.awaited, self.handed_over, self.free = 0, collections.defaultdict(list), None
        self.current_stream, self.busy = 0, False

    def allocate_staging(self, size):
        self.staging.append(np.zeros(size, np.uint8))
        return self.staging[-1]

    def staged(self, host):
        memory = torch.from_numpy(self.allocate_staging(host.nbytes))
        ctypes.memmove(memory.data_ptr(), host.data_ptr(), host.nbytes)
        return memory.view(host.dtype).view(host.shape)

    def is_staging(self, tensor):
        return any(0 <= tensor.data_ptr() - array.ctypes.data < array.size for array in self.staging)

    def free_bytes(self):
        return self.free

    def side_stream(self):
        return self.stream

    def copy(self, host):
        assert self.is_staging(host), "a copy from pageable memory would block"
        target = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device="cpu")
        ctypes.memset(target.data_ptr(), 0, host.nbytes)
        # Like a DMA engine, it keeps the address and no reference.
        address, size = host.data_ptr(), host.nbytes
        self.stream.queue.append(lambda: ctypes.memmove(target.data_ptr(), address, size))
        self.copied.append(size)
        self.calls["copy"] += 1
        return target

    def record(self):
        self.calls["event"] += 1
        return Event(self.stream)

    def users_stream(self):
        return self.current_stream

    def hand_over(self, event, tensors):
        self.calls["wait"] += 1
        self.awaited = max(self.awaited, event.end)
        self.handed_over[self.current_stream] += tensors

    def was_handed_over(self, tensor, stream=0):
        return tensor.untyped_storage().data_ptr() in {
            each.untyped_storage().data_ptr() for each in self.handed_over[stream]
        }

    def is_busy(self):
        return self.busy

    def run_users_stream(self):
        """The user's kernels run, and so does whatever they were made to wait for."""
        self.stream.run_to(self.awaited)

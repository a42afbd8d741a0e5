"""Stands in for the CUDA allocator's history, with CPU tensors. Import it first."""

import atexit
import os
import time
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CAP = int(os.environ.get("CAP_BYTES", 1 << 30))


class CpuAllocator(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.entries, self.is_recording = {}, [], False
        self.used = self.peak = 0
        self.on_failure = lambda device, size: None

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if type(tensor) is torch.Tensor and (storage := tensor.untyped_storage()).nbytes():
                self.allocate(storage)
        return result

    def allocate(self, storage):
        address, size = storage.data_ptr(), storage.nbytes()
        if address in self.live:
            return
        if self.used + size > CAP:
            self.on_failure(0, size)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        self.live[address] = size
        self.note("alloc", address, size)
        weakref.finalize(storage, self.free, address).atexit = False

    def free(self, address):
        self.note("free_requested", address, -self.live.pop(address))

    def note(self, action, address, change):
        self.used += change
        self.peak = max(self.peak, self.used)
        if self.is_recording:
            entry = {"action": action, "addr": address, "size": abs(change), "stream": 0}
            self.entries.append(entry | {"time_us": time.time_ns() // 1000})

    def is_in_use(self):
        return True

    is_native = is_in_use

    def has_programs_history(self):
        return False

    def record(self, is_on):
        self.is_recording, self.entries = is_on, []

    def snapshot(self):
        segments = [
            {"device": 0, "address": address, "total_size": size, "stream": 0}
            | {"blocks": [{"state": "active_allocated", "size": size, "requested_size": size}]}
            for address, size in list(self.live.items())
        ]
        return {"segments": segments, "device_traces": [list(self.entries)]}

    def high_water(self):
        return self.peak, self.peak, 0

    def room(self, _device):
        return {"free_bytes": CAP - self.used, "total_bytes": CAP, "cap_bytes": CAP}


allocator = CpuAllocator().__enter__()
atexit.register(lambda: print("PEAK", allocator.peak))
if "TRACEFOLD_ANNOTATE" in os.environ:
    from tracefold_auto.hooks import installed

    memory = installed.annotator.memory
    memory.allocator, memory.owners.device_type = allocator, "cpu"
    allocator.on_failure = memory.request_failed

"""What is asked of PyTorch's CUDA allocator. None of it changes the allocator's statistics."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

# Three for each tensor. Read, each takes about 0.6 kB. A longer step keeps its last ones.
MOST_ENTRIES = 250_000
SWITCHES = ("_cuda_record_memory_history", "_cuda_record_memory_history_legacy")
C: Any = torch._C


class Allocator:
    device_type = "cuda"

    def __init__(self) -> None:
        self.is_recording = self.is_switching = False

    def watch(self, on_failure: Callable[[int, int], None], on_switch: Callable[[], None]) -> None:
        """`on_switch` comes before the program turns the history on or off."""

        def shared(switch: Any) -> Any:
            def programs(*args: Any, **kwargs: Any) -> Any:
                if not self.is_switching:
                    on_switch()
                return switch(*args, **kwargs)

            return programs

        def attach() -> None:
            with suppress(RuntimeError, AttributeError):  # Only the native allocator has it.
                C._cuda_attach_out_of_memory_observer(lambda gpu, size, *_: on_failure(gpu, size))

        if hasattr(C, SWITCHES[0]):
            for name in SWITCHES:
                setattr(C, name, shared(getattr(C, name)))
            torch.cuda._lazy_call(attach)

    def is_in_use(self) -> bool:
        return torch.cuda.is_initialized()

    def is_native(self) -> bool:
        return torch.cuda.get_allocator_backend() == "native"

    def has_programs_history(self) -> bool:
        return not self.is_recording and C._cuda_isHistoryEnabled()

    def record(self, is_on: bool) -> None:
        """Turning it off also empties it."""
        if is_on != self.is_recording:
            self.is_recording, self.is_switching = is_on, True
            try:
                enabled: Any = "all" if is_on else None
                torch.cuda.memory._record_memory_history(enabled, None, "python", MOST_ENTRIES)
            finally:
                self.is_switching = False

    def snapshot(self) -> dict[str, Any]:
        return dict(torch.cuda.memory._snapshot())

    def high_water(self) -> tuple[int, int, int]:
        """The fullest GPU's peak as allocated, its peak as requested, and its number."""
        each = map(torch.cuda.memory_stats_as_nested_dict, range(torch.cuda.device_count()))
        return max(
            (own["allocated_bytes"]["all"]["peak"], own["requested_bytes"]["all"]["peak"], device)
            for device, own in enumerate(each)
        )

    def room(self, device: int) -> dict[str, int]:
        free, total = torch.cuda.mem_get_info(device)
        # Before torch 2.6 a cap cannot be read.
        share = getattr(C, "_cuda_getMemoryFraction", lambda _: 1)(device)
        return {"free_bytes": free, "total_bytes": total, "cap_bytes": int(share * total)}

"""What a trial's process tells its supervisor. Nothing here waits for the GPU before the end."""

from __future__ import annotations

import atexit
import math
import os
import random
import sys
import traceback
from contextlib import suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tracefold_auto.imports import on_import
from tracefold_auto.status import SKIPPING, Status
from tracefold_auto.steps import TRAIN
from tracefold_auto.trial.change import is_users, place_of
from tracefold_auto.trial.changes import CHANGES

MOST_LOSSES, VALUES_EACH, MOST_COPIED = 1000, 32, 1 << 16
OTHER_SEED = 7919


class Measuring:
    def __init__(self, status: Status, here: Any) -> None:
        """`here` is the annotator's state of this thread."""
        self.here = here
        self.status, order = status, status.order["trial"]
        self.changes = [kind(order["changes"]) for kind in CHANGES]
        self.other_seed = OTHER_SEED * order["reseeding"]
        self.losses: list[torch.Tensor] = []
        self.outputs: list[torch.Tensor] = []  # They stand in for the losses of inference.
        self.unscaled: Any = None

    def install(self) -> None:
        # A program that does not seed itself could not be compared with itself.
        _seed(self.status.order["rank"])
        self.status.on_timed = self._tell
        atexit.register(self._tell_error)
        for change in self.changes:
            change.install()

    def scale(self, _scaler: object, outputs: Any) -> None:
        self.unscaled = outputs

    def backward(self, _engine: object, *args: Any, **kwargs: Any) -> None:
        # Not a pass inside another, as of checkpointing, or the compiler's on its fake tensors.
        is_inner = torch._C._current_graph_task_id() != -1 or self.here.compiled
        if not (is_inner or torch._C._are_functorch_transforms_active()):
            loss, self.unscaled = self.unscaled, None
            self._keep(self.losses, (args or [kwargs["tensors"]])[0] if loss is None else loss)

    def output(self, output: Any) -> None:
        if not self.losses and not torch._C._are_functorch_transforms_active():
            self._keep(self.outputs, output)

    def _keep(self, kept: list[torch.Tensor], given: Any) -> None:
        is_recording = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
        if len(kept) >= MOST_LOSSES or is_recording:
            return
        tensors = (each for each in tree_leaves(given) if isinstance(each, torch.Tensor))
        if (values := next((each for each in tensors if each.is_floating_point()), None)) is None:
            return
        values = (values.to_local() if hasattr(values, "to_local") else values).detach()
        if type(values) is not torch.Tensor or values.is_meta:
            return
        with suppress(RuntimeError, IndexError):  # as for a sparse or an empty one
            while values.dim() > 1 and values.numel() > MOST_COPIED:  # as reshape may copy
                values = values[-1]
            stride = values.numel() // VALUES_EACH | 1
            kept.append(values.reshape(-1)[::stride][:VALUES_EACH].clone())
        if self.other_seed:  # The weights are made by now, and only the later draws differ.
            _seed(self.other_seed + self.status.order["rank"])
            self.other_seed = 0

    def _tell(self, laps: list[tuple[str | None, float]]) -> None:
        facts = {name: fact for each in self.changes for name, fact in each.facts().items()}
        has_gpu, group = torch.cuda.is_initialized(), torch.distributed
        self.status.tell(
            trial={
                "rank": group.get_rank() if group.is_available() and group.is_initialized() else 0,
                "steps_us": whole_steps_us(laps),
                "losses": [
                    [value if math.isfinite(value) else None for value in each.tolist()]
                    for each in self.losses or self.outputs
                ],
                "peak_memory_bytes": torch.cuda.max_memory_allocated() if has_gpu else None,
                "edits": {each.kind: list(each.edits) for each in self.changes if each.edits},
                **facts,
            }
        )

    def _tell_error(self) -> None:
        if (error := getattr(sys, "last_value", None)) is None:
            self._stop_its_script()
            return
        own = [place_of(*at) for at in traceback.walk_tb(error.__traceback__) if is_users(at[0])]
        lines = [line for line in str(error).splitlines() if line.strip()][:2]
        is_memory = isinstance(error, (MemoryError, torch.cuda.OutOfMemoryError))
        text = f"{type(error).__name__}{f' at {own[-1]}' if own else ''}: {' '.join(lines)}"
        self.status.tell(error={"text": text, "is_out_of_memory": is_memory})

    def _stop_its_script(self) -> None:
        """A changed program that ends early must not pass for done: an upload may come next."""
        if self.status.order["trial"]["changes"] and self.status.stage == SKIPPING:
            text = f"The program ended by itself, after {self.status.steps} steps."
            self.status.tell(error={"text": text, "is_out_of_memory": False})
            os._exit(1)


def whole_steps_us(laps: list[tuple[str | None, float]]) -> list[float]:
    """A training step takes in all since the last: a change must not gain by moving work there."""
    trains = any(label and label.startswith(TRAIN) for label, _ in laps)
    steps_us, since_us = [], 0.0
    for label, time_us in laps:
        since_us += time_us
        if label and (label.startswith(TRAIN) or not trains):
            steps_us.append(round(since_us, 1))
            since_us = 0.0
    return steps_us


def _seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)
    on_import("numpy.random", lambda numpys: numpys.seed(seed))

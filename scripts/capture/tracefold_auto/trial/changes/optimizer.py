"""One kernel for Adam's whole update.

Not for SGD: if a GradScaler skips its first fused step, its momentum stays uninitialised memory.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from tracefold_auto.trial.change import Change, is_under_trainer, place_of, users_frame


class FusedOptimizer(Change):
    kind = "optimizer"

    def install(self) -> None:
        for optimizer in (torch.optim.Adam, torch.optim.AdamW):
            self._follow(optimizer)

    def _follow(self, kind: Any) -> None:
        make = kind.__init__

        @functools.wraps(make)
        def fused(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            # Not a subclass, which may have a step() of its own. AdamW is one of Adam.
            is_plain = not (kwargs.get("fused") or kwargs.get("differentiable"))
            if type(optimizer) is kind and is_plain and self.applies(*_lines(kind, kwargs)):
                kwargs.update(fused=True, foreach=None)
            make(optimizer, *args, **kwargs)

        kind.__init__ = fused


def _lines(kind: type, given: dict[str, Any]) -> list[str]:
    if kind is torch.optim.AdamW and is_under_trainer():
        return ['TrainingArguments(..., optim="adamw_torch_fused")']
    instead = ", in place of foreach" * bool(given.get("foreach"))
    return [
        f"# At {place_of(users_frame())}{instead}:",
        f"torch.optim.{kind.__name__}(..., fused=True)",
    ]

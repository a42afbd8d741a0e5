"""Time grouped convolutions, through ckProfiler where it is installed and torch elsewhere."""

import dataclasses
import functools
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gpu_sweep import ckprofiler
from gpu_sweep.device import DTYPES, OnDevice, allow_tf32, random_tensor
from gpu_sweep.request import Case, Refusal, Request
from gpu_sweep.store import file_digest


class Benchmark(OnDevice):
    def __init__(self, request: Request, folder: Path | None) -> None:
        self._program = _choose_ckprofiler(request)
        unseen_gpu = self._program and not torch.cuda.is_available()
        super().__init__(
            dataclasses.replace(request, device="cpu") if unseen_gpu else request, folder
        )
        if unseen_gpu:
            self.setup = {"device": ckprofiler.gpu_name(), "is_gpu": True}
        if self._program:
            self.setup = {k: v for k, v in self.setup.items() if k not in ("torch", "triton")}
            self.setup["ckprofiler"] = str(file_digest(self._program))[:12]

    def cases(self) -> list[Case]:
        shared = {key: self.settings[key] for key in ("layout", "split_k")}
        cases = [
            {"operation": operation, "shape": shape, "dtype": dtype, **shared}
            for shape in self.settings["shapes"]
            for operation in self.settings["operations"]
            for dtype in self.settings["dtypes"]
        ]
        return [{**case, "skip": why} if (why := self._lacks(case)) else case for case in cases]

    def _lacks(self, case: Case) -> str | None:
        dtype, operation = case["dtype"], case["operation"]
        if self._program:
            known = dtype in ckprofiler.DTYPE_CODES[operation]
            return None if known else f"ckProfiler has no {dtype} {operation} convolution"
        if dtype == "fp8" or (dtype == "int8" and (self.device.is_gpu or operation != "fwd")):
            return f"torch has no {dtype} {operation} convolution on this device"
        if dtype == "tf32" and not (self.device.is_gpu and torch.cuda.is_tf32_supported()):
            return f"{self.setup['device']} has no tf32 matrix units"
        return None

    def measure(self, case: Case) -> dict[str, Any]:
        if not self._program:
            torch.manual_seed(0)
            torch.backends.cudnn.benchmark = True
            allow_tf32(case["dtype"] == "tf32")
            return self.device.time(torch_call(case, self.device.torch))
        assert self.folder
        limit_s = self.request.case_timeout_s
        try:
            # Ends before this process is killed, which would leave ckProfiler on the GPU.
            return ckprofiler.profile(self._program, case, self.folder, 0.95 * limit_s)
        except subprocess.TimeoutExpired:
            message = f"no result within {limit_s:g} s: raise case_timeout_s to wait longer"
            return {"status": "timeout", "message": message, "timeout_s": limit_s}


def _choose_ckprofiler(request: Request) -> str | None:
    backend, named = request.settings["backend"], request.settings["ckprofiler"]
    if backend == "torch":
        return None
    program = ckprofiler.find(named or "ckProfiler")
    if named or backend == "ckprofiler":
        if not program:
            raise Refusal(f"{named or 'ckProfiler'}: no such program; set ckprofiler to its path")
        return program
    # A cluster's shared software may include ROCm on nodes that have other GPUs.
    on_nvidia = torch.cuda.is_available() and not torch.version.hip
    return None if on_nvidia or request.device == "cpu" else program


def torch_call(case: Case, device: torch.device) -> Callable[[], Any]:
    """The shape is ckProfiler's: `d G N K C`, then d numbers each for six properties."""
    axes, groups, batch, k, c, *rest = map(int, case["shape"].split())
    kernel, size, stride, dilation, left, right = (
        rest[start : start + axes] for start in range(0, 6 * axes, axes)
    )
    # Torch pads both sides alike. What one side has more of becomes part of the input.
    padding = [min(pair) for pair in zip(left, right, strict=True)]
    size = [side + abs(a - b) for side, a, b in zip(size, left, right, strict=True)]

    def tensor(*shape: int) -> torch.Tensor:
        values = random_tensor(shape, DTYPES[case["dtype"]], device)
        if case["layout"] == "channels_first":
            return values
        return values.movedim(1, -1).contiguous().movedim(-1, 1)

    x, weight = tensor(batch, groups * c, *size), tensor(groups * k, c, *kernel)
    geometry = (stride, padding, dilation, False, [0] * axes, groups)
    forward = functools.partial(torch.ops.aten.convolution, x, weight, None, *geometry)
    if case["operation"] == "fwd":
        return forward
    wanted = [case["operation"] == "bwd_data", case["operation"] == "bwd_weight", False]
    gradient = tensor(*forward().shape)
    backward = torch.ops.aten.convolution_backward
    return functools.partial(backward, gradient, x, weight, None, *geometry, wanted)

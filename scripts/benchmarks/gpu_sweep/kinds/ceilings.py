"""What the device reaches at best: a fill, a copy, and the vendor library's product per dtype."""

from typing import Any

import torch

from gpu_sweep.device import DTYPES, OnDevice, allow_tf32, random_tensor
from gpu_sweep.request import Case

GPU_SIDE, GPU_BUFFER_BYTES = 8192, 2**32
CPU_SIDE, CPU_BUFFER_BYTES = 256, 2**26

_LEAST_CAPABILITY = {"bf16": (8, 0), "tf32": (8, 0), "int8": (7, 5), "fp8": (8, 9)}
_AMD_ARCHES = {"tf32": ("gfx942",), "fp8": ("gfx942", "gfx95", "gfx12")}


class Benchmark(OnDevice):
    def cases(self) -> list[Case]:
        side, buffer_bytes = CPU_SIDE, CPU_BUFFER_BYTES
        if self.device.is_gpu:
            side = GPU_SIDE
            buffer_bytes = min(GPU_BUFFER_BYTES, self.setup["memory_gib"] * 2**30 // 4)
        cases: list[Case] = [
            {"test": test, "buffer_bytes": buffer_bytes} for test in ("fill", "copy")
        ]
        for dtype in self.settings["dtypes"]:
            case = {"test": "product", "dtype": dtype, "side": side}
            if not self._supports(dtype):
                cases.append(
                    {**case, "skip": f"{self.setup['device']} has no {dtype} matrix units"}
                )
            elif self.device.is_gpu:
                # Under steady load a GPU slows to its power limit, which short kernels outrun.
                cases += [{**case, "load": "burst"}, {**case, "load": "sustained"}]
            else:
                cases.append(case)
        return cases

    def measure(self, case: Case) -> dict[str, Any]:
        torch.manual_seed(0)
        if case["test"] == "product":
            return self._product(case["dtype"], case["side"], case.get("load") == "burst")
        source = torch.rand(case["buffer_bytes"] // 4, device=self.device.torch)
        if case["test"] == "fill":
            return {"bytes": source.nbytes, **self.device.time(lambda: source.fill_(1))}
        target = torch.empty_like(source)
        return {"bytes": 2 * source.nbytes, **self.device.time(lambda: target.copy_(source))}

    def _product(self, dtype: str, side: int, in_bursts: bool) -> dict[str, Any]:
        allow_tf32(dtype == "tf32")
        drawn = torch.float16 if dtype == "fp8" else DTYPES[dtype]
        a, b = (random_tensor((side, side), drawn, self.device.torch) for _ in range(2))
        if dtype == "fp8":
            fp8 = torch.float8_e4m3fnuz if _amd_arch() == "gfx942" else torch.float8_e4m3fn
            a, b = a.to(fp8), b.to(fp8)
        # The 8-bit kernels need the second operand column-major, and the others are fastest so.
        b = b.t()
        one = torch.ones((), device=self.device.torch)

        def product() -> torch.Tensor:
            if dtype == "fp8":
                return torch._scaled_mm(
                    a, b, one, one, out_dtype=torch.bfloat16, use_fast_accum=True
                )
            return torch._int_mm(a, b) if dtype == "int8" else torch.mm(a, b)

        traffic = a.nbytes + b.nbytes + product().nbytes
        timer = self.device.time_in_bursts if in_bursts else self.device.time
        return {"flops": 2 * side**3, "bytes": traffic, **timer(product)}

    def _supports(self, dtype: str) -> bool:
        if not self.device.is_gpu:
            return dtype not in ("tf32", "fp8")
        if torch.version.hip:
            return _amd_arch().startswith(_AMD_ARCHES.get(dtype, ""))
        return torch.cuda.get_device_capability() >= _LEAST_CAPABILITY.get(dtype, (0, 0))


def _amd_arch() -> str:
    if not torch.version.hip:
        return ""
    return torch.cuda.get_device_properties(torch.cuda.current_device()).gcnArchName.split(":")[0]

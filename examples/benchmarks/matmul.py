"""Two ways to compute x @ weightᵀ in fp16, for a `proton_sweep` benchmark.

Each function makes its inputs and returns the call to profile. Proton counts no work itself: a
Triton kernel declares it in its launch metadata, and anything else in a scope around the call.
"""

# Triton reads a kernel's annotations as the types of its arguments.
# ruff: noqa: ANN001, ANN201

from collections.abc import Callable

import torch
import triton
import triton.language as tl
import triton.profiler as proton


def work(m: int, n: int, k: int) -> dict[str, int]:
    return {"flops16": 2 * m * n * k, "bytes": 2 * (m * k + n * k + m * n)}


def launch_metadata(grid: tuple, kernel: object, arguments: dict) -> dict:
    m, n, k = arguments["m"], arguments["n"], arguments["k"]
    return {"name": f"matmul [M={m}, N={n}, K={k}]", **work(m, n, k)}


@triton.autotune(
    configs=[
        triton.Config({"TILE_M": m, "TILE_N": n, "TILE_K": k}, num_warps=warps, num_stages=stages)
        for m, n, k, warps, stages in [
            (16, 64, 256, 4, 4),
            (64, 64, 128, 4, 4),
            (128, 128, 64, 8, 4),
            (128, 256, 64, 8, 3),
        ]
    ],
    key=["m", "n", "k"],
)
@triton.jit(launch_metadata=launch_metadata, do_not_specialize=["m"])
def matmul_kernel(
    x,
    weight,
    out,
    m,
    n,
    k,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
):
    # Programs that run together cover a band of eight row tiles, and share weights through L2.
    per_band = 8 * tl.cdiv(n, TILE_N)
    band, place = tl.program_id(0) // per_band, tl.program_id(0) % per_band
    height = tl.minimum(8, tl.cdiv(m, TILE_M) - 8 * band)
    rows = (8 * band + place % height) * TILE_M + tl.arange(0, TILE_M)
    columns = (place // height) * TILE_N + tl.arange(0, TILE_N)
    depth = tl.arange(0, TILE_K)

    x_tile = x + (rows % m)[:, None] * k + depth[None, :]
    weight_tile = weight + (columns % n)[None, :] * k + depth[:, None]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        inside = depth < k - start
        left = tl.load(x_tile + start, inside[None, :], other=0.0)
        right = tl.load(weight_tile + start, inside[:, None], other=0.0)
        total = tl.dot(left, right, total)
    wanted = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(out + rows[:, None] * n + columns[None, :], total.to(tl.float16), wanted)


def operands(m: int, n: int, k: int) -> list[torch.Tensor]:
    shapes = [(m, k), (n, k), (m, n)]
    return [torch.randn(shape, dtype=torch.float16, device="cuda") for shape in shapes]


def triton_matmul(m: int, n: int = 8192, k: int = 8192) -> Callable[[], None]:
    x, weight, out = operands(m, n, k)

    def grid(tiles: dict) -> tuple[int]:
        return (triton.cdiv(m, tiles["TILE_M"]) * triton.cdiv(n, tiles["TILE_N"]),)

    def call() -> None:
        matmul_kernel[grid](x, weight, out, m, n, k)

    call()
    torch.testing.assert_close(out, x @ weight.T, rtol=1e-2, atol=1e-2 * k**0.5)
    return call


def cublas_matmul(m: int, n: int = 8192, k: int = 8192) -> Callable[[], None]:
    x, weight, out = operands(m, n, k)

    def call() -> None:
        with proton.scope(f"matmul [M={m}, N={n}, K={k}]", work(m, n, k)):
            torch.mm(x, weight.T, out=out)

    return call

"""Triton kernels for the operations in tracefold_ops."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def rms_norm_kernel(
    x: tl.tensor, weight: tl.tensor, out: tl.tensor, width: tl.constexpr, block: tl.constexpr
) -> None:
    columns = tl.arange(0, block)
    inside = columns < width
    at = tl.program_id(0).to(tl.int64) * width + columns
    row = tl.load(x + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + 1e-6)
    tl.store(out + at, row * scale * tl.load(weight + columns, inside), inside)


@triton.jit
def silu_and_mul_kernel(
    x: tl.tensor, out: tl.tensor, width: tl.constexpr, block: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    inside = columns < width
    gate = tl.load(x + row * 2 * width + columns, inside).to(tl.float32)
    up = tl.load(x + (row * 2 + 1) * width + columns, inside).to(tl.float32)
    tl.store(out + row * width + columns, gate * tl.sigmoid(gate) * up, inside)


@triton.jit
def grouped_gemm_kernel(
    x: tl.tensor,
    weights: tl.tensor,
    ends: tl.tensor,
    out: tl.tensor,
    experts: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    block_e: tl.constexpr,
    block_m: tl.constexpr,
    block_n: tl.constexpr,
    block_k: tl.constexpr,
) -> None:
    # The grid cannot depend on the routing, or no graph could hold it: spare tiles do nothing.
    each = tl.arange(0, block_e)
    stops = tl.load(ends + each, each < experts, 0)
    starts = tl.load(ends + each - 1, (each > 0) & (each < experts), 0)
    tiles = (stops - starts + block_m - 1) // block_m
    tiles_after = tl.cumsum(tiles, 0)
    tile = tl.program_id(1)
    expert = tl.sum((tiles_after <= tile).to(tl.int32))
    if expert < experts:
        first = starts + (tile - tiles_after + tiles) * block_m
        rows = tl.sum(tl.where(each == expert, first, 0)) + tl.arange(0, block_m)
        in_rows = rows[:, None] < tl.load(ends + expert)
        columns = tl.program_id(0) * block_n + tl.arange(0, block_n)
        in_columns = columns[None, :] < n
        depth = tl.arange(0, block_k)
        left = x + rows[:, None].to(tl.int64) * k + depth[None, :]
        right = weights + (expert.to(tl.int64) * n + columns[None, :]) * k + depth[:, None]
        total = tl.zeros((block_m, block_n), tl.float32)
        for done in range(0, k, block_k):
            a = tl.load(left + done, in_rows & (depth[None, :] < k - done), 0.0)
            b = tl.load(right + done, in_columns & (depth[:, None] < k - done), 0.0)
            total = tl.dot(a, b, total)
        tl.store(
            out + rows[:, None].to(tl.int64) * n + columns[None, :], total, in_rows & in_columns
        )


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    x, width = x.contiguous(), x.shape[-1]
    out = x.new_empty(x.shape)
    rms_norm_kernel[(x.numel() // width,)](x, weight, out, width, triton.next_power_of_2(width))
    return out


def silu_and_mul(x: Tensor) -> Tensor:
    x, width = x.contiguous(), x.shape[-1] // 2
    out = x.new_empty((*x.shape[:-1], width))
    silu_and_mul_kernel[(out.numel() // width, triton.cdiv(width, 1024))](x, out, width, 1024)
    return out


def grouped_gemm(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    (experts, n, k), m = weights.shape, x.shape[0]
    out = x.new_empty((m, n))
    many = m >= 64 * experts
    block_m, block_n = (128, 128) if many else (16, 64)
    block_k = (128 if many else 256) // x.element_size()
    grid = (triton.cdiv(n, block_n), m // block_m + min(experts, m))
    blocks = (triton.next_power_of_2(experts), block_m, block_n, block_k)
    grouped_gemm_kernel[grid](
        x.contiguous(), weights, ends, out, experts, n, k, *blocks, num_warps=8 if many else 4
    )
    return out

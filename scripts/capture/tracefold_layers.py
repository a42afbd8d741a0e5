"""Decoder layers with random weights, split over ranks by tensor parallelism."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right
from tracefold_ops import grouped_gemm, rms_norm, silu_and_mul

# Made once, since this kind of tensor cannot be made while operations are being counted.
chunk_mask = functools.cache(causal_lower_right)


@dataclass(frozen=True)
class Shape:
    """The whole model's sizes. The defaults are those of a dense model of 8 billion parameters."""

    layers: int = 2
    hidden: int = 4096
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    intermediate: int = 14336
    experts: int = 16
    experts_per_token: int = 2
    expert_intermediate: int = 2048


@dataclass(frozen=True)
class Shard:
    """Makes this rank's part of a weight. With one seed, every world size has the same model."""

    rank: int
    world_size: int
    device: torch.device
    dtype: torch.dtype

    def weight(self, *sizes: int, split: int | None = None, unit: int = 1) -> Tensor:
        """Dimension `split` is dealt out in pieces of `unit`. Ranks share pieces if too few."""
        whole = torch.randn(sizes, device=self.device, dtype=self.dtype) * sizes[-1] ** -0.5
        if split is None:
            return whole
        pieces = sizes[split] // unit
        first, count = self.rank * pieces // self.world_size, max(1, pieces // self.world_size)
        return whole.narrow(split, first * unit, count * unit).clone()


def linear(*weights: Tensor) -> nn.Linear:
    weight = torch.cat(weights)
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    return layer


class RMSNorm(nn.Module):
    def __init__(self, shape: Shape, shard: Shard) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape.hidden, device=shard.device, dtype=shard.dtype))

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight)


class AllReduce(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        distributed.all_reduce(x)
        return x


class Attention(nn.Module):
    def __init__(self, shape: Shape, shard: Shard) -> None:
        super().__init__()
        self.width = width = shape.head_dim
        q, k, v = (
            shard.weight(heads * width, shape.hidden, split=0, unit=width)
            for heads in (shape.heads, shape.kv_heads, shape.kv_heads)
        )
        self.heads, self.kv_heads = len(q) // width, len(k) // width
        self.qkv_proj = linear(q, k, v)
        self.o_proj = linear(shard.weight(shape.hidden, shape.heads * width, split=1, unit=width))

    def forward(self, x: Tensor, cache: Tensor, rotation: Tensor) -> Tensor:
        """`cache` holds keys and values, with room for x's at the end."""
        batch, length, _ = x.shape
        total = cache.shape[3]
        qkv = self.qkv_proj(x).view(batch, length, -1, self.width).transpose(1, 2)
        qk, v = qkv.split([self.heads + self.kv_heads, self.kv_heads], 1)
        qk = torch.addcmul(qk * rotation[0], qk.roll(self.width // 2, -1), rotation[1])
        q, k = qk.split([self.heads, self.kv_heads], 1)
        cache[0, :, :, total - length :] = k
        cache[1, :, :, total - length :] = v
        # is_causal aligns the mask top left, which is wrong once there is a cache.
        mask = chunk_mask(length, total) if 1 < length < total else None
        mixed = functional.scaled_dot_product_attention(
            q, cache[0], cache[1], mask, is_causal=1 < length == total, enable_gqa=True
        )
        return self.o_proj(mixed.transpose(1, 2).flatten(2))


class GatedMLP(nn.Module):
    def __init__(self, shape: Shape, shard: Shard) -> None:
        super().__init__()
        halves = (shard.weight(shape.intermediate, shape.hidden, split=0) for _ in range(2))
        self.gate_up_proj = linear(*halves)
        self.down_proj = linear(shard.weight(shape.hidden, shape.intermediate, split=1))

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(silu_and_mul(self.gate_up_proj(x)))


class Router(nn.Module):
    def __init__(self, shape: Shape, shard: Shard) -> None:
        super().__init__()
        self.chosen = shape.experts_per_token
        self.gate = linear(shard.weight(shape.experts, shape.hidden))
        self.experts = torch.arange(shape.experts, device=shard.device)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each choice's weight, the choices in order of expert, and where each expert's end."""
        scores, choices = self.gate(tokens).topk(self.chosen)
        by_expert, order = choices.flatten().sort()
        ends = torch.searchsorted(by_expert, self.experts, right=True, out_int32=True)
        return scores.softmax(-1), order, ends


class Experts(nn.Module):
    def __init__(self, shape: Shape, shard: Shard) -> None:
        super().__init__()
        experts, inner = shape.experts, shape.expert_intermediate
        halves = [shard.weight(experts, inner, shape.hidden, split=1) for _ in range(2)]
        self.gate_up = nn.Parameter(torch.cat(halves, 1))
        self.down = nn.Parameter(shard.weight(experts, shape.hidden, inner, split=2).contiguous())

    def forward(self, rows: Tensor, ends: Tensor) -> Tensor:
        return grouped_gemm(silu_and_mul(grouped_gemm(rows, self.gate_up, ends)), self.down, ends)


class MoE(nn.Module):
    def __init__(self, shape: Shape, shard: Shard) -> None:
        super().__init__()
        self.router, self.experts = Router(shape, shard), Experts(shape, shard)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        weights, order, ends = self.router(tokens)
        done = self.experts(tokens[order // weights.shape[1]], ends)
        by_token = torch.empty_like(done).index_copy_(0, order, done).view(*weights.shape, -1)
        return (by_token * weights[..., None]).sum(1).view_as(x)


class DecoderLayer(nn.Module):
    def __init__(self, shape: Shape, shard: Shard, moe: bool) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = RMSNorm(shape, shard), RMSNorm(shape, shard)
        self.attention = Attention(shape, shard)
        self.mlp = (MoE if moe else GatedMLP)(shape, shard)
        self.reduce = AllReduce() if shard.world_size > 1 else lambda x: x

    def forward(self, x: Tensor, cache: Tensor, rotation: Tensor) -> Tensor:
        x = x + self.reduce(self.attention(self.attention_norm(x), cache, rotation))
        return x + self.reduce(self.mlp(self.mlp_norm(x)))


class Decoder(nn.Module):
    """`mlp` is dense, moe, or alternate: dense in the even layers."""

    def __init__(self, shape: Shape, shard: Shard, mlp: str) -> None:
        super().__init__()
        _check_split(shape, shard.world_size, mlp)
        self.shape, self.shard = shape, shard
        self.layers = nn.ModuleList(
            DecoderLayer(shape, shard, mlp == "moe" or (mlp == "alternate" and index % 2 == 1))
            for index in range(shape.layers)
        )

    def inputs(self, batch: int, length: int, past: int) -> tuple[Tensor, Tensor, Tensor]:
        """Random activations and caches, and the rotary embedding of their positions."""
        shape, shard = self.shape, self.shard
        x = torch.randn(batch, length, shape.hidden, device=shard.device, dtype=shard.dtype)
        kv_heads = max(1, shape.kv_heads // shard.world_size)
        caches = x.new_empty(shape.layers, 2, batch, kv_heads, past + length, shape.head_dim)
        rates = 10_000 ** -(torch.arange(0, shape.head_dim, 2) / shape.head_dim)
        angles = torch.arange(past, past + length)[:, None] * rates
        sines = torch.cat([-angles.sin(), angles.sin()], 1)
        return x, caches.normal_(), torch.stack([angles.cos().repeat(1, 2), sines]).to(x)

    def forward(self, x: Tensor, caches: Tensor, rotation: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(x, caches[index], rotation)
        return x


def _check_split(shape: Shape, world_size: int, mlp: str) -> None:
    sizes = {"heads": shape.heads}
    if mlp != "moe":
        sizes["intermediate"] = shape.intermediate
    if mlp != "dense":
        sizes["expert-intermediate"] = shape.expert_intermediate
    if world_size % shape.kv_heads:
        sizes["kv-heads"] = shape.kv_heads
    for name, size in sizes.items():
        if size % world_size:
            raise ValueError(f"--{name} {size} cannot be split evenly over {world_size} ranks")
    if shape.heads % shape.kv_heads or shape.head_dim % 2:
        raise ValueError("--heads must be a multiple of --kv-heads, and --head-dim even")
    if mlp != "dense" and shape.experts_per_token > shape.experts:
        raise ValueError("--experts-per-token is more than --experts")

"""Time X·Y for a block-sparse X, after checking the result against the dense product."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.sparse import _triton_ops as ops

from gpu_sweep import sparse_grid
from gpu_sweep.device import DTYPES, OnDevice, allow_tf32, random_tensor
from gpu_sweep.request import Case, Refusal, WrongResult

# The largest error allowed, as a share of the product's largest element: a few roundings.
TOLERANCE = {"fp16": 4e-3, "bf16": 2e-2, "fp32": 1e-4, "fp64": 1e-10}

warnings.filterwarnings("ignore", "Sparse (BSR|CSR) tensor support is in beta")
warnings.filterwarnings("ignore", "Sparse invariant checks are implicitly disabled")
warnings.filterwarnings("ignore", "bsr_dense_addmm uses non-optimal triton kernel parameters")


class Benchmark(OnDevice):
    def cases(self) -> list[Case]:
        return sparse_grid.cases(self.settings, self._star_centre)

    def measure(self, case: Case) -> dict[str, Any]:
        allow_tf32(False)
        m, k = case["m"], case["k"]
        # One baseline serves every block size and sparsity, so its X depends on neither.
        blocks = (case["bm"], case["bk"], case["nnz"]) if "nnz" in case else (1, k, -(-m // 2))
        dense, sparse, y, expected = operands(
            case["batch"], m, k, case["n"], *blocks, case["dtype"], self.device.torch
        )
        if case["op"] == sparse_grid.DENSE:
            call: Callable[[], torch.Tensor] = functools.partial(torch.matmul, dense, y)
        else:
            call = self._sparse_call(case, sparse, y)
        # The allocator hands this memory to the op. Left alone, it may hold the last op's answer.
        torch.full_like(expected, torch.nan, dtype=y.dtype)
        error = relative_error(call(), expected)
        if not error <= TOLERANCE[case["dtype"]]:
            raise WrongResult(f"differs from the dense product by {error:.2g} of its largest value")
        return {"error": error, **self.device.time(call)}

    def _sparse_call(
        self, case: Case, x: torch.Tensor, y: torch.Tensor
    ) -> Callable[[], torch.Tensor]:
        op, tuning = case["op"], case["tuning"]
        if op == "torch_matmul":
            return lambda: torch.matmul(x, y)
        if op == "linear":
            y_transposed = y.mT
            return lambda: torch.nn.functional.linear(y_transposed, x).mT
        if op.startswith("bsr_dense_mm") and (not self.device.is_gpu or ops.bsr_dense_mm is None):
            raise RuntimeError(f"{op} needs a GPU that Triton supports")
        if op == "bsr_dense_mm":
            return lambda: ops.bsr_dense_mm(x, y)
        if op == "bsr_dense_mm_with_meta":
            # bsr_dense_mm takes `meta` and discards it, so tuning through it measures noise.
            meta = {**self._defaults(op, case), **tuning}
            out = y.new_full((*x.shape[:-1], y.shape[-1]), torch.nan)
            return lambda: ops.bsr_dense_addmm(out, x, y, beta=0, alpha=1, out=out, meta=meta)
        form = "scatter_mm" if op == "bsr_scatter_mm2" else "bsr_strided_mm_compressed"
        prepare = functools.partial(
            ops.bsr_scatter_mm_indices_data, x, y, form, **(tuning or self._no_tuning())
        )
        if op == "bsr_scatter_mm":
            return lambda: ops.bsr_scatter_mm(x, y, indices_data=prepare())
        indices = prepare()
        return lambda: ops.bsr_scatter_mm(x, y, indices_data=indices)

    def _defaults(self, op: str, problem: Case) -> dict[str, int]:
        m, k, n, bm, bk = (problem[key] for key in ("m", "k", "n", "bm", "bk"))
        if op == "bsr_scatter_mm6":
            return ops.scatter_mm_meta(m, k, n, bm, bk, **self._no_tuning())
        sparsity = round(1 - problem["nnz"] * bm * bk / (m * k), 2)
        dtype = DTYPES[problem["dtype"]]
        return ops.bsr_dense_addmm_meta(
            m, k, n, bm, bk, 0, 1, sparsity=sparsity, dtype=dtype, **self._no_tuning()
        )

    def _star_centre(self, op: str, problem: Case) -> dict[str, int]:
        try:
            return self._defaults(op, problem)
        except AssertionError as error:
            raise Refusal(f"torch has no default for {op} to search around: {error}") from error

    def _no_tuning(self) -> dict[str, Any]:
        # With no parameter at all, torch 2.11 asks CUDA for the GPU's name. 1 is its default.
        return {} if self.device.is_gpu else {"num_stages": 1}


@functools.lru_cache(maxsize=1)
def operands(
    batch: int, m: int, k: int, n: int, bm: int, bk: int, nnz: int, dtype: str, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """X, dense and in blocks, with exactly nnz blocks of ones per batch entry; Y; their product."""
    torch.manual_seed(0)
    entries, rows, columns = max(batch, 1), m // bm, k // bk
    order = torch.stack([torch.randperm(rows * columns) for _ in range(entries)])
    kept = (order < nnz).view(entries, rows, columns).to(device)
    kept = kept if batch else kept[0]
    dense = kept.repeat_interleave(bm, -2).repeat_interleave(bk, -1).to(DTYPES[dtype])
    # Built from its indices, because to_sparse_bsr refuses a batch of empty matrices.
    row_starts = torch.nn.functional.pad(kept.sum(-1).cumsum(-1), (1, 0))
    block_columns = kept.nonzero()[:, -1].reshape(*kept.shape[:-2], nnz).contiguous()
    values = dense.new_ones((*block_columns.shape, bm, bk))
    sparse = torch.sparse_bsr_tensor(
        row_starts, block_columns, values, dense.shape, check_invariants=False
    )
    y = random_tensor((k, n), DTYPES[dtype], device)
    wide = torch.promote_types(y.dtype, torch.float32)
    return dense, sparse, y, dense.to(wide) @ y.to(wide)


def relative_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    """The worst element's, since a mean over a large product would hide a missing block."""
    if result.shape != expected.shape:
        raise WrongResult(f"has the shape {tuple(result.shape)}, not {tuple(expected.shape)}")
    return float((result - expected).abs().max()) / (float(expected.abs().max()) or 1)

"""GEMMs in full fp32, which tensor cores could run as TF32."""

import re
from collections.abc import Sequence
from typing import ClassVar

from tracefold.core.findings import rate
from tracefold.core.frameworks import Framework
from tracefold.fixes.operations import Operation, total_ns
from tracefold.fixes.opportunity import Advice
from tracefold.fixes.rates import WIDE, Rates
from tracefold.fixes.rewrite import Rewrite, if_faster, taken, where

_CUBLAS = "cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH)"
# These have no form for tensor cores.
_NO_MATRIX_PRODUCT = re.compile(r"gemv|gemmk1|gemmSN|dot_kernel|[rR]educe|epilogue|trsm|cgemm")
_OF_CUBLAS = "cuBLASGemm"


def multiplies_matrices(each: Operation) -> bool:
    return not _NO_MATRIX_PRODUCT.search(each.site.name.partition("<")[0])


class Tf32(Rewrite):
    kind, changes_numerics = "tf32", True
    lines: ClassVar = {
        Framework.PYTORCH: 'torch.set_float32_matmul_precision("high")',
        Framework.JAX: 'jax.config.update("jax_default_matmul_precision", "tensorfloat32")',
        Framework.TENSORFLOW: "tf.config.experimental.enable_tensor_float_32_execution(True)",
        Framework.CUPY: "export CUPY_TF32=1",
        **dict.fromkeys((Framework.OPENACC, Framework.OPENMP, Framework.CUDA), _CUBLAS),
        Framework.UNKNOWN: None,
    }

    @staticmethod
    def rewrite(operations: Sequence[Operation], rates: Rates) -> Sequence[Operation]:
        def is_in(dtype: str, each: Operation) -> bool:
            is_library = each.operator.name or each.site.label in (_OF_CUBLAS, "tensileGemm")
            is_own = is_library and each.is_matmul and multiplies_matrices(each)
            return bool(is_own) and each.dtype == dtype

        full_ns, narrow_ns = (
            total_ns(each for each in operations if is_in(dtype, each)) for dtype in WIDE
        )
        # cuDNN has a switch of its own, so only an operator's name shows that this one is on.
        is_on = any(each.name and is_in("tf32", each) for each in operations)
        # With the switch on, cuBLAS still runs some small GEMMs in fp32.
        if is_on or narrow_ns >= full_ns or not (rates.knows("tf32") and rates.knows("fp32")):
            return operations
        return where(
            operations,
            lambda each: is_in("fp32", each),
            lambda each: if_faster(each, rates.retyped(each, "tf32")),
        )

    def advice(self) -> Advice:
        slow, fast = (rate(self.rates.peak_tflops(dtype)) for dtype in ("fp32", "tf32"))
        return Advice(
            f"GEMMs run in full fp32, for {taken(self.touched)}.",
            f"In TF32 this GPU's peak is {fast} TFLOP/s rather than {slow}. It changes results: a "
            "GEMM's inputs keep 10 bits of mantissa.",
        )

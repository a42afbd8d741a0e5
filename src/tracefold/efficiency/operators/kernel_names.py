"""What a kernel's name tells of its dtype and its attention mask."""

import re

from tracefold.core.dtypes import SIXTEEN_BIT
from tracefold.efficiency.operators.calls import Evidence
from tracefold.traces.model import MEMCPY

WEAK = ("fp32", "int64")
"""Helper kernels name these for their accumulators and indices, whatever the data's dtype."""

# The first match wins: a name lists its wider outputs and accumulators too.
# nvjet and Tensile (Cijk) spell the input's dtype with the first letter of a code.
_DTYPES = [
    (dtype, re.compile(pattern, re.I))
    for dtype, pattern in (
        # cuDNN's generated kernels say f16 for both.
        (SIXTEEN_BIT, r"^cudnn_generated.*_f16_|OpaqueType<(\(unsigned int\))?2u?>"),
        ("fp8", r"^nvjet_(sm\d+_)?[qr]|^Cijk_[a-z]+_[a-z]+_[FB]8|e4m3|e5m2|float8|fp8"),
        ("int8", r"^Cijk_[a-z]+_[a-z]+_I8|i8i8|s8s8|_i\d{4,}gemm|_imma_"),
        ("bf16", r"^nvjet_(sm\d+_)?t|^Cijk_[a-z]+_[a-z]+_B|bf16|bfloat16"),
        ("fp16", r"_hmma_fp32_traits"),  # cuDNN's, which name only their accumulator
        ("fp16", r"^nvjet_(sm\d+_)?h|^Cijk_[a-z]+_[a-z]+_H|(?<![a-z])(fp?16|half)|hgemm|_h\d{3,}"),
        ("tf32", r"^nvjet_(sm\d+_)?s|^Cijk_[a-z]+_[a-z]+_S_MX|tf32|tensorop_s\d{4}"),
        ("fp64", r"^Cijk_[a-z]+_[a-z]+_D|dgemm|_d\d{3,}gemm|f64|[<,] ?double[,>]"),
        ("fp32", r"^Cijk_[a-z]+_[a-z]+_S|sgemm|scudnn|(?<![a-z])fp?32|[<,(] ?float[,>)]"),
        ("fp32", r"OpaqueType<(\(unsigned int\))?4u?>"),  # Of `cat`, which knows only a width.
        ("int64", r"<long[,>]"),
    )
]
# Packed four-bit operands have other shapes than they seem to.
_FOUR_BIT = re.compile(r"e2m1|fp4|^nvjet_(sm\d+_)?o", re.I)

# FlashAttention 2 has Is_causal among the template's flags that follow its traits.
_FLASH = re.compile(
    r"flash_(fwd|fwd_splitkv|bwd_dq_dk_dv_loop_seqk_parallel)_kernel<.*>\s*,([^<>]*)>\s*\("
)


def evidence_of(name: str) -> Evidence:
    found = (dtype for dtype, pattern in _DTYPES if pattern.search(name))
    return Evidence(
        None if _FOUR_BIT.search(name) else next(found, None), _causal(name), name == MEMCPY
    )


def _causal(name: str) -> bool | None:
    if flash := _FLASH.search(name):
        flags = [flag.strip() in ("true", "(bool)1") for flag in flash[2].split(",")]
        place = 0 if flash[1] == "fwd_splitkv" else 1
        return flags[place] if place < len(flags) else None
    return True if re.search(r"(?<!non)(?<!no_)(?<!non_)causal", name, re.I) else None

"""Formulas for shapes, held against PyTorch's own results, and evidence in kernel names."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracefold.efficiency.operators.calls import Evidence, Operator
from tracefold.efficiency.operators.cost import cost_of
from tracefold.efficiency.operators.kernel_names import evidence_of
from tracefold.efficiency.roofline.roofs import Assumed

FLASH = "void flash::flash_{}_kernel<Traits<64, false, true, cutlass::half_t, T<1> >, {}>(P)"


def cost(name, sizes, types=None, values=(), strides=()):
    types = types or ["c10::Half"] * len(sizes)
    recorded = map(json.dumps, (sizes, types, list(map(str, values)), strides))
    found = cost_of(Operator(f"aten::{name}", *recorded), Evidence(), Assumed(), None, None)[1]
    return found.flops, found.bytes


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("nvjet_hsh_128x128_64x6_2x1_v_bz_TNT", "fp16"),
        ("nvjet_sm100_qqtst_128x256_128x6_2x1_2cta_v_bz_TNT", "fp8"),
        ("sm90_xmma_gemm_e4m3bf16_e4m3f32_f32_tn_n", "fp8"),
        ("sm90_xmma_gemm_f16f16_f16f32_f32_tn_n", "fp16"),
        ("sm80_xmma_gemm_f32f32_tf32f32_f32_nn_n", "tf32"),
        ("void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_16x6_nn_align4>(P)", "tf32"),
        ("ampere_sgemm_128x64_tn", "fp32"),
        ("void xmma_cudnn::gemm::kernel<xmma_cudnn::Turing_hmma_fp32_traits>(P)", "fp16"),
        ("Cijk_Alik_Bljk_BBS_BH_MT128x128x64", "bf16"),
        ("Cijk_Alik_Bljk_SB_MT128x128x16_B8_F8", "fp32"),
        ("void layer_norm_kernel<c10::Half, float>(int)", "fp16"),
        ("void elementwise<4, CUDAFunctor_add<float>, std::array<char*, 3ul> >(int)", "fp32"),
        ("triton_tem_fused_mm_0", None),
        ("bmm_Bfloat16_MxE2m1MxE4m3_Fp32", None),
    ],
)
def test_dtypes_in_kernel_names(name, dtype):
    assert evidence_of(name).dtype == dtype


@pytest.mark.parametrize(
    ("name", "causal"),
    [
        (FLASH.format("fwd", "false, true, false"), True),
        (FLASH.format("fwd", "(bool)1, (bool)0, (bool)1"), False),  # the first flag is dropout
        (FLASH.format("fwd_splitkv", "true, false"), True),
        ("fmhaSm100Kernel_QkvBfloat16H128CausalP16", True),
        ("fmha_noncausal_bf16", None),
        ("fmha_cutlassF_bf16_aligned_64x128_rf_sm80", None),
    ],
)
def test_masks_in_kernel_names(name, causal):
    assert evidence_of(name).causal == causal


@pytest.mark.parametrize(("beta", "read"), [("0.", 0), ("0.0", 0), (0, 0), ("1.", 42), ("", 42)])
def test_a_product_with_a_beta_of_0_does_not_read_what_it_is_added_to(beta, read):
    sizes = [[2, 3, 7], [2, 3, 5], [2, 5, 7], [], []]
    found = cost("baddbmm", sizes, values=["", "", "", beta, 1])
    assert found == (2 * 2 * 3 * 5 * 7, 2 * (read + 30 + 70 + 42))


def test_light_operators_move_each_tensor_once():
    assert cost("add", [[4, 1, 8], [5, 1], []], ["c10::Half", "float", "Scalar"]) == (
        160,
        64 + 20 + 640,
    )
    assert cost("mul_", [[6, 8], [6, 8]], strides=[[8, 1], [0, 1]]) == (48, 96 + 16 + 96)
    assert cost("lt", [[10], []]) == (10, 20 + 10)
    assert cost("native_layer_norm", [[6, 8], [], [8], [8], []])[1] == 2 * (2 * 48 + 16)
    assert cost("copy_", [[10], [10], []], ["c10::Half", "float", "Scalar"]) == (0, 60)
    assert cost("embedding", [[1000, 8], [3]]) == (0, 2 * 3 * 16)
    assert cost("addmm", [[7], [3, 5], [5, 7]]) == (2 * 3 * 5 * 7, 2 * (7 + 15 + 35 + 21))


@given(st.integers(1, 9), st.integers(1, 9))
def test_causal_attention_counts_the_pairs_under_its_mask(queries, keys):
    sizes = [[1, 4, queries, 8], [1, 2, keys, 8], [1, 2, keys, 6]]
    pairs = [(q, k) for q in range(queries) for k in range(keys)]
    flops, traffic = cost("scaled_dot_product_attention", [*sizes, []], values=[""] * 5 + [True])
    assert flops == 4 * 2 * (8 + 6) * sum(k <= q for q, k in pairs)
    assert traffic == 2 * (4 * queries + 2 * keys) * (8 + 6)
    flops, _ = cost("_scaled_dot_product_flash_attention", sizes, values=[""] * 4 + [True])
    assert flops == 4 * 2 * (8 + 6) * sum(k <= q + keys - queries for q, k in pairs)


@settings(max_examples=30)
@given(st.integers(1, 3), *[st.integers(1, 2)] * 3, st.integers(0, 1), st.booleans())
def test_convolutions_agree_with_torch(axes, groups, stride, dilation, padding, transposed):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    x = torch.ones(2, 2 * groups, *[7, 6, 5][:axes])
    weight = torch.ones(2 * groups if transposed else 3 * groups, 2, *[3, 2, 1][:axes])
    values = [[stride] * axes, [padding] * axes, [dilation] * axes, transposed, [0] * axes, groups]
    with FlopCounterMode(display=False) as counter:
        y = torch.convolution(x, weight, None, *values)
    found = cost(
        "convolution", [list(x.shape), list(weight.shape), []], values=["", "", "", *values]
    )
    assert found == (counter.get_total_flops(), 2 * (x.numel() + weight.numel() + y.numel()))


def test_unknown_traffic_has_a_reason():
    joined = Operator("aten::cat", "[[[2, 3], [2, 3]], []]", '["TensorList", "Scalar"]')
    found = cost_of(joined, Evidence(), Assumed(), None, None)[1]
    assert (found.bytes, found.note) == (None, "dtype unknown, so the traffic is too")


FP8, FP4, HALF = "c10::Float8_e4m3fn", "c10::Float4_e2m1fn_x2", "c10::Half"


@pytest.mark.parametrize(
    ("name", "sizes", "types", "flops", "traffic"),
    [
        # Four-bit operands hold two values in each element of their shapes.
        (
            "aten::_scaled_mm",
            [[8, 16], [16, 4], [8, 2], [4, 2]],
            [FP4, FP4, FP8, FP8],
            2 * 8 * 4 * 32,
            128 + 64 + 24 + 2 * 32,
        ),
        (
            "_C::cutlass_scaled_mm",
            [[8, 4], [8, 16], [16, 4]],
            [HALF, FP8, FP8],
            2 * 8 * 4 * 16,
            64 + 128 + 64,
        ),
        (
            "_C::cutlass_scaled_fp4_mm",
            [[8, 4], [8, 16], [4, 16]],
            [HALF, "uint8", "uint8"],
            2 * 8 * 4 * 32,
            64 + 128 + 64,
        ),
        # A weight's gradient: each of 3 groups has a part of K, and a result of its own.
        (
            "aten::_grouped_mm",
            [[8, 16], [16, 4], [3]],
            [HALF, HALF, "int"],
            2 * 8 * 4 * 16,
            2 * (128 + 64 + 3 * 32),
        ),
        # 1,000 tokens, each through 2 of 4 experts, with a gate: 16 to 2 × 24, and 24 to 16.
        (
            "vllm::inplace_fused_experts",
            [[1000, 16], [4, 48, 16], [4, 16, 24], [1000, 2], [1000, 2]],
            [HALF] * 5,
            2 * 2000 * 72 * 16,
            2 * (4 * 72 * 16 + 2 * 16000),
        ),
        ("triton_poi_fused_add_0", [[10, 4], [10, 4], []], [HALF, "float", "Scalar"], 40, 80 + 160),
        (
            "triton_poi_fused_embedding_0",
            [[10], [5000, 4], [10, 4]],
            ["long", HALF, HALF],
            40,
            80 + 2 * 80,
        ),
        (
            "triton_tem_fused_addmm_relu_1",
            [[4], [8, 16], [4, 16], [8, 4]],
            [HALF] * 4,
            2 * 8 * 4 * 16,
            2 * (4 + 128 + 64 + 32),
        ),
        ("triton_tem_fused_flex_attention_0", [[8, 16], [4, 16], [8, 4]], [HALF] * 3, None, None),
        ("aten::nll_loss_backward", [[], [8, 100], [8]], ["float", "float", "long"], 8, 3200 + 64),
        (
            "flash_attn::_flash_attn_forward",
            [[2, 10, 4, 8], [2, 10, 1, 8], [2, 10, 1, 8]],
            [HALF] * 3,
            2 * 4 * 100 * 4 * 8,
            2 * (2 * 640 + 2 * 160),
        ),
    ],
)
def test_operators_against_their_work_by_hand(name, sizes, types, flops, traffic):
    operator = Operator(name, json.dumps(sizes), json.dumps(types))
    found = cost_of(operator, Evidence(), Assumed(), None, None)[1]
    assert (found.flops, found.bytes) == pytest.approx((flops, traffic))

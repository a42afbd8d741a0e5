"""The fixes' rules, on synthetic traces and lists of operations."""

import json
import math
import random

import pytest
from support.synthetic_torch import SyntheticProfile

from tracefold.core.changes import FIX_KINDS
from tracefold.efficiency.operators.calls import Operator
from tracefold.efficiency.roofline.roofs import RoofOptions, find_peaks
from tracefold.fixes.kinds import REWRITES
from tracefold.fixes.operations import Operation
from tracefold.fixes.rates import Outlook, Rates
from tracefold.timeline.model import Site

ATEN = "void at::native::vectorized_elementwise_kernel<4, at::native::{}<float>>(int)"
SGEMM, HGEMM = "ampere_sgemm_128x64_tn", "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_tn"
UNALIGNED = "void cutlass::Kernel2<cutlass_75_tensorop_bf16_s1688gemm_bf16_256x128_nn_align1>()"
SOFTMAX = (
    "void (anonymous namespace)::softmax_warp_forward<float, float, float, 10, {}, false>(int)"
)
TOPK = "void at::native::sbtopk::gatherTopK<float, unsigned int, 1, false>(int)"
TO_NHWC = "void cudnn::engines_precompiled::nchwToNhwcKernel<__nv_bfloat16, float>(int)"
CONVOLUTION = "sm80_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc"
GROUP_NORM = "void at::native::(anonymous namespace)::GroupNormKernelImplInternal<float>(int)"
FLASH = "void flash_fwd_kernel<Flash_fwd_kernel_traits<64, cutlass::bfloat16_t>, false, true>(int)"
FLASH_BACKWARD = FLASH.replace("fwd", "bwd")
MUL = ATEN.format("binary_internal::MulFunctor")
DIV = ATEN.format("binary_internal::DivFunctor")
SUM = "void at::native::reduce_kernel<at::native::ReduceOp<float, at::native::sum_functor<float>>>"
OTHER_HGEMM = HGEMM.replace("_tn", "_nn")
ADD, COMPILED = ATEN.format("CUDAFunctor_add"), "triton_poi_fused_add_0"


def offered(report, tmp_path, forward, backward=(), flags=("--device=A100 SXM 80GB",), us=2000):
    """From kernel names alone."""
    profile = SyntheticProfile()
    for step in range(4):
        with profile.range(f"ProfilerStep#{step}"):
            for name in forward:
                profile.kernel(name, us)
            with profile.range("backward"):
                for name in backward:
                    profile.kernel(name, us)
    table = report(profile.save(tmp_path / "trace.json"), *flags).table("opportunities")
    return table[table.kind.isin([each.kind for each in REWRITES])].set_index("kind")


@pytest.mark.parametrize(
    ("forward", "backward", "kinds"),
    [
        ([SGEMM], [], {"tf32", "bf16"}),
        ([HGEMM, HGEMM, SGEMM], [], {"tf32"}),  # One layer was left wide.
        (["void gemv2T_kernel_val<int, int, float, float, float>(int)", HGEMM], [], set()),
        ([UNALIGNED], [], {"alignment"}),
        ([HGEMM, SOFTMAX.format("false")], [HGEMM], {"attention"}),
        ([HGEMM, SOFTMAX.format("true")], [HGEMM], set()),  # a loss
        ([HGEMM, SOFTMAX.format("false"), TOPK, HGEMM], [], set()),  # a router
        ([TO_NHWC, CONVOLUTION], [], {"channels_last"}),
        ([TO_NHWC, CONVOLUTION, GROUP_NORM], [], set()),
        ([HGEMM, MUL, ADD], [], {"compile"}),
        ([HGEMM, MUL, ADD, *[COMPILED] * 2], [], set()),
        ([HGEMM, MUL, ADD, COMPILED], [], {"compile"}),  # Most is not compiled.
        ([HGEMM, ATEN.format("exp_kernel_cuda"), HGEMM], [], set()),  # a VAE's variance
        ([HGEMM, FLASH], [HGEMM, FLASH, FLASH_BACKWARD, HGEMM], {"recomputation"}),
        ([HGEMM, FLASH], [HGEMM, FLASH_BACKWARD], set()),
        ([HGEMM, FLASH], [HGEMM, FLASH], set()),  # That may be the gradient's kernel too.
    ],
)
def test_what_kernel_names_tell(forward, backward, kinds, report, tmp_path):
    assert set(offered(report, tmp_path, forward, backward).index) == kinds


def test_a_softmax_that_is_written_out_goes_from_the_backward_pass_too(report, tmp_path):
    """A norm's gradient divides and sums alike, but not after the scores' GEMM."""
    forward = [HGEMM, ATEN.format("exp_kernel_cuda"), SUM, DIV, OTHER_HGEMM]
    gradient = [DIV, ATEN.format("neg_kernel_cuda"), MUL, SUM]
    backward = [HGEMM, *gradient, OTHER_HGEMM, *gradient, OTHER_HGEMM]
    table = offered(report, tmp_path, forward, backward)
    assert table.gain_us["attention"] == pytest.approx((3 + 4) * 2000, rel=0.01)


@pytest.mark.parametrize(("others", "gain_us"), [(9, 4 * (10 - 3.5) * 2000), (4, None)])
def test_adam_by_hand_is_told_from_a_shorter_chain(others, gain_us, report, tmp_path):
    """The fused kernel makes seven passes where the root makes two. A norm's root is no update."""
    profile, root = SyntheticProfile(), ATEN.format("sqrt_kernel_cuda")
    for step in range(4):
        with profile.range(f"ProfilerStep#{step}"):
            profile.kernel(root, 2000)
            with profile.range("optimizer"):
                for name in [*[MUL] * others, root] * 4:
                    profile.kernel(name, 2000)
    table = report(profile.save(tmp_path / "trace.json")).table("opportunities").set_index("kind")
    assert table.gain_us.get("optimizer") == (gain_us and pytest.approx(gain_us, rel=0.01))
    assert not gain_us or "by hand" in table.advice["optimizer"]


def test_recomputation_gains_one_forward_pass(report, tmp_path):
    table = offered(report, tmp_path, [HGEMM, FLASH], [HGEMM, FLASH, FLASH_BACKWARD, HGEMM, HGEMM])
    assert table.gain_us["recomputation"] == pytest.approx(4000, rel=0.01)


def test_the_evidence_is_one_ranks(report, tmp_path):
    offered(report, tmp_path, [SGEMM])
    (ranks := tmp_path / "ranks").mkdir()
    for rank in range(3):
        (ranks / f"report_np3_rank{rank}.json").write_text((tmp_path / "trace.json").read_text())
    table = report(ranks, "--device=A100 SXM 80GB").table("opportunities").set_index("kind")
    assert table.world_size["tf32"] == 3 and "2.00 ms a step" in table.advice["tf32"]


def test_the_advice_fits_the_gpu(report, tmp_path):
    volta = offered(report, tmp_path, [SGEMM], flags=["--device=V100 SXM2 16GB"])
    assert volta.index.tolist() == ["bf16"] and "torch.float16" in volta.change["bf16"]
    assert "GradScaler" in volta.advice["bf16"]
    assert offered(report, tmp_path, [SGEMM], flags=[]).empty  # Its peaks are unknown.


def test_measured_ceilings_take_the_datasheets_place(report, tmp_path):
    gains_us = []
    for tflops in (250, 40):
        path = tmp_path / f"{tflops}.json"
        path.write_text(json.dumps({"device": "NVIDIA A100-SXM4-80GB", "bf16_tflops": tflops}))
        table = offered(report, tmp_path, [SGEMM], flags=[f"--ceilings={path}"])
        gains_us.append(table.gain_us["bf16"])
    # 2 ms at 15.4 TFLOP/s, which is 79% of the fp32 peak, would take 0.77 ms at 40.
    assert gains_us[1] == pytest.approx(2000 - 770, rel=0.05) and gains_us[0] > 1800


def test_a_step_that_waits_for_its_host_gains_only_by_launching_less(report, tmp_path):
    assert list(offered(report, tmp_path, [SGEMM, MUL, ADD] * 20, us=1).index) == ["compile"]


def test_a_copy_that_waited_for_the_kernels_does_not_hold_the_step_up(report, tmp_path):
    """As a prefetcher's does, for an event that the trace does not show."""
    profile = SyntheticProfile()
    for step in range(6):
        with profile.range(f"ProfilerStep#{step}"):
            waiting = profile.call()
            for _ in range(10):
                profile.kernel(SGEMM, 2000)
            profile.free_us += 300
            profile.execute(MUL, 10, waiting, stream=9)
            profile.call("cudaDeviceSynchronize")
            profile.events[-1]["dur"] = profile.free_us - profile.now_us + 5
            profile.now_us = profile.free_us + 5
    path = profile.save(tmp_path / "trace.json")
    table = report(path, "--device=A100 SXM 80GB").table("opportunities")
    assert table.set_index("kind").gain_us["bf16"] > 0.8 * 20_000


def test_every_rewrite_can_be_asked_for():
    assert {each.kind for each in REWRITES} < set(FIX_KINDS)


OPERATORS = {
    "product": ["mm", "addmm", "bmm", "baddbmm"],
    "convolution": ["convolution", "convolution_backward"],
    "layout": ["convolution", "convolution_backward"],
    "attention": ["scaled_dot_product_attention"],
    "light": ["_softmax", "add", "copy_", "native_batch_norm", "native_layer_norm", "sum"],
}


def any_operation(pick, count):
    kind = pick.choice(list(OPERATORS))
    lengths = (0, 1, 3, 8, 64, 197)
    sizes = [
        pick.choices(lengths, k=pick.choice([0, 1, 2, 3, 3, 4])) for _ in range(pick.randrange(4))
    ]
    text = json.dumps(pick.choice([sizes, sizes, [None, [[1]]], 3]))
    operator = Operator(
        f"aten::{pick.choice(OPERATORS[kind])}", text, "", "", pick.choice(["", text])
    )
    work = pick.choice([None, 0, 1e9]), pick.choice([None, 0, 1e7])
    site = Site(pick.choice([(), ("backward",)]), "label", MUL, family="elementwise")
    return Operation(
        *(kind, site, pick.choice([operator, operator, Operator()])),
        pick.choice([None, "fp32", "fp32", "tf32", "bf16", "fp8", "fp64", "int64"]),
        *(pick.choice([0, 1e3, 1e6]), 2, pick.choice([0, 2]), *work),
        (pick.randrange(-1, count), pick.randrange(-1, count)),
        pick.choice([1, 2, 4, 8]),
    )


@pytest.mark.parametrize("gpu", ["H100 SXM", "V100 SXM2 16GB", None])
def test_any_operations_are_priced(gpu):
    """Shapes and dtypes are whatever a trace says."""
    peaks = find_peaks(None, None, RoofOptions(device=gpu))
    for seed in range(300):
        pick = random.Random(seed)
        operations = [any_operation(pick, 8) for _ in range(8)]
        rates = Rates(peaks, pick.choice(list(Outlook)))
        for each in REWRITES:
            if pick.random() < 0.6:
                operations = each.rewrite(operations, rates)
                assert len(operations) == 8
                assert all(0 <= own.time_ns < math.inf for own in operations), (seed, each.kind)

"""Loops that generate tokens, as synthetic traces with shapes."""

import pytest
from support.synthetic_torch import SyntheticProfile

WIDTH, BATCH = 4096, 2
EMBED = "void at::native::(anonymous namespace)::indexSelectLargeIndex<float, long>(int)"
GEMM = "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_TNT"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"


def operator(profile, name, sizes, kernel, time_us):
    types = ["c10::BFloat16" if size else "" for size in sizes]
    with profile.range(f"aten::{name}", 0, "cpu_op", {"Input Dims": sizes, "Input type": types}):
        profile.kernel(kernel, time_us)


@pytest.fixture
def fixes(report, tmp_path):
    def run(lengths, time_us=1000, last="head"):
        profile = SyntheticProfile()
        for step, length in enumerate(lengths):
            with profile.range(f"ProfilerStep#{step}"):
                operator(profile, "embedding", [[512, WIDTH], [BATCH, length]], EMBED, 5)
                operator(profile, "embedding", [[9000, WIDTH], [length]], EMBED, 5)  # positions
                for _ in range(8):
                    operator(profile, "mm", [[BATCH * length, WIDTH], [WIDTH] * 2], GEMM, time_us)
                with profile.range(last):
                    operator(profile, "add", [[BATCH, length, WIDTH]] * 2, ADD, time_us / 10)
        outcome = report(profile.save(tmp_path / "trace.json"), "--device=H100 SXM")
        return outcome.table("opportunities").set_index("kind")

    return run


def test_a_cache_leaves_the_reading_of_the_weights(fixes):
    table = fixes(range(8000, 8008))
    assert table.index[0] == "kv_cache" and "8,007" in table.advice["kv_cache"]
    # Eight weights of 34 MB take about 12 µs each at 2.8 TB/s, and a few more to start.
    assert 8 * 12 < table.predicted_us["kv_cache"] < 200


@pytest.mark.parametrize(
    "lengths",
    [
        [8000] * 8,
        [8000, 8001, 8001, 8003, 8004, 8007, 8008, 8012],
        [8000, 8000, 8001, 8001, 8002, 8003, 8003, 8003, 8004, 8004],
        range(8008, 8000, -1),
    ],
)
def test_other_lengths_are_no_generation(lengths, fixes):
    assert "kv_cache" not in fixes(lengths).index


def test_training_needs_every_token(fixes):
    assert "kv_cache" not in fixes(range(8000, 8008), last="backward").index


@pytest.mark.parametrize(("lengths", "is_told"), [(range(8, 16), True), ([8] * 8, False)])
def test_a_graph_needs_fixed_shapes(lengths, is_told, fixes):
    assert ("shapes are fixed" in fixes(lengths, time_us=1).change["graphs"]) == is_told

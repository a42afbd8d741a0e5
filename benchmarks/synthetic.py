"""Synthetic nsys exports of kinds that no bundled trace is."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

from tracefold.core.columns import Array

PROCESS = 100 << 24
THREAD = PROCESS | 100
LAYER = [
    "vllm::rms_norm_kernel<c10::BFloat16>",
    "nvjet_tst_128x64_64x8_2x1_v_bz_TNT",
    "vllm::rotary_embedding_kernel<c10::BFloat16, true>",
    "flash::flash_fwd_splitkv_kernel<Flash_fwd_kernel_traits<128, 64, 128, 4>>",
    "nvjet_tst_64x8_64x16_4x1_v_bz_TNT",
    "vllm::fused_add_rms_norm_kernel<c10::BFloat16, 8>",
    "nvjet_tst_256x128_64x4_1x2_h_bz_coopA_TNT",
    "vllm::act_and_mul_kernel<c10::BFloat16>",
]
STEP = [
    "at::native::indexSelectLargeIndex<c10::BFloat16, long>",
    *LAYER * 12,
    "nvjet_tst_384x8_64x4_2x1_v_bz_TNT",
    "at::native::cunn_SoftMaxForward<4, float>",
    "at::native::reduce_kernel<512, 1, at::native::ArgMaxOps<float>>",
]
CALLS = ["cudaLaunchKernel_v7000", "cudaStreamSynchronize_v3020", "cudaDeviceSynchronize_v3020"]
STRINGS = [*CALLS, *dict.fromkeys(STEP)]
LAUNCH, SYNC, DEVICE_SYNC = range(3)
KERNELS_PER_STREAM, KERNELS_PER_SYNC = 200, 4


def serving(path: Path, steps: int) -> Path:
    """Labelled as vLLM does. The batch drifts, and every eighth step or so has a new prompt."""
    random = np.random.default_rng(0)
    batch = np.abs((np.cumsum(random.integers(-2, 3, steps)) + 32) % 256 - 128) + 1
    tokens = random.integers(16, 4096, steps) * (random.random(steps) < 1 / 8)
    labels = [
        f"execute_context_{int(new > 0)}({new})_generation_{old}({old})"
        for new, old in zip(tokens.tolist(), batch.tolist(), strict=True)
    ]
    return _write(path, 1 + (batch + tokens) / 256, labels)


def without_ranges(path: Path, steps: int) -> Path:
    return _write(path, np.ones(steps), [])


def _write(path: Path, work: Array, labels: list[str]) -> Path:
    """In each step the host launches STEP's kernels, and then waits for them."""
    random, shape = np.random.default_rng(1), (len(work), len(STEP))
    name = np.broadcast_to([STRINGS.index(kernel) for kernel in STEP], shape)
    took = (1500 * name * work[:, None] * random.uniform(0.97, 1.03, shape)).astype(int)
    called = np.broadcast_to(np.arange(len(STEP)) * 8000, shape)
    busy = np.cumsum(took + 1000, axis=1)
    end = busy + np.maximum.accumulate(called + 8000 - (busy - took), axis=1)
    period = end[:, -1] + 200_000
    since = np.cumsum(period) - period + 10**6
    called, end = called + since[:, None], end + since[:, None]
    call = np.arange(1, took.size + len(work) + 1).reshape(len(work), -1)
    kernels = _rows(end - took, end, 0, 7, call[:, :-1], PROCESS, name)
    calls = _rows(
        np.column_stack([called, called[:, -1] + 6000]),
        np.column_stack([called + 4000, end[:, -1] + 3000]),
        THREAD,
        call,
        [LAUNCH] * len(STEP) + [SYNC],
    )
    ranges = [
        (int(since[step] - 1000), int(end[step, -1] + 5000), THREAD, 59, label)
        for step, label in enumerate(labels)
    ]
    return _save(path, kernels, calls, ranges)


def many_streams(path: Path, kernels: int) -> Path:
    """The streams take turns, and the host waits for the whole device after every few kernels."""
    index = np.arange(kernels).reshape(-1, KERNELS_PER_SYNC)
    called = 10**6 + index * 8000 + index // KERNELS_PER_SYNC * 40_000
    end, call = called + 30_000, 1 + index + index // KERNELS_PER_SYNC
    name = np.array([STRINGS.index(kernel) for kernel in LAYER])[index % len(LAYER)]
    stream = 7 + index % (kernels // KERNELS_PER_STREAM)
    calls = _rows(
        np.column_stack([called, called[:, -1] + 6000]),
        np.column_stack([called + 4000, end[:, -1] + 3000]),
        THREAD,
        np.column_stack([call, call[:, -1] + 1]),
        [LAUNCH] * KERNELS_PER_SYNC + [DEVICE_SYNC],
    )
    steps = np.array_split(np.arange(len(index)), 2)
    ranges = [
        (int(called[own[0], 0] - 1000), int(end[own[-1], -1] + 5000), THREAD, 59, f"step {number}")
        for number, own in enumerate(steps)
    ]
    return _save(path, _rows(called + 8000, end, 0, stream, call, PROCESS, name), calls, ranges)


def _save(path: Path, kernels: list, calls: list, ranges: list) -> Path:
    tables = {
        "CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid, "
        "demangledName)": kernels,
        "CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId)": calls,
        "NVTX_EVENTS (start, end, globalTid, eventType, text)": ranges,
        "StringIds (id, value)": list(enumerate(STRINGS)),
    }
    with closing(sqlite3.connect(path)) as database, database:
        for table, rows in tables.items():
            database.execute(f"CREATE TABLE {table}")
            marks = "?" + ", ?" * table.count(",")
            database.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
    return path


def _rows(*columns: object) -> list[list[int]]:
    return np.column_stack([each.ravel() for each in np.broadcast_arrays(*columns)]).tolist()

"""The built-in workload: transformer layers, tensor parallel, over a grid of problems.

A query length of 1 is decode; a longer one is prefill, chunked if there is a cache.
"""

import argparse
import dataclasses
import functools
import itertools
import os
import statistics

import torch
from torch import distributed
from tracefold_annotate import Benchmark
from tracefold_layers import Decoder, Shape, Shard
from tracefold_ops import use_triton

PHASES = {
    "decode": {"batch_sizes": [1, 8, 64], "query_lengths": [1], "cache_lengths": [1024]},
    "prefill": {"batch_sizes": [1], "query_lengths": [512, 2048, 8192], "cache_lengths": [0]},
}


def at_least(minimum: int, text: str) -> int:
    if not text.strip().isdigit() or int(text) < minimum:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least {minimum}")
    return int(text)


def numbers(minimum: int, text: str) -> list[int]:
    return list(dict.fromkeys(at_least(minimum, part) for part in text.split(",")))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tracefold_workload", description=__doc__)
    add, positive = parser.add_argument, functools.partial(at_least, 1)
    add("--phase", choices=PHASES, default="decode", help="sets the next three lists' defaults")
    add("--batch-sizes", type=functools.partial(numbers, 1), metavar="N,...")
    add("--query-lengths", type=functools.partial(numbers, 1), metavar="N,...")
    add("--cache-lengths", type=functools.partial(numbers, 0), metavar="N,...")
    add("--mode", choices=["eager", "graphs"], default="eager")
    add("--mlp", choices=["dense", "moe", "alternate"], default="alternate")
    add("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--warmup-times", type=functools.partial(at_least, 0), default=3)
    add("--run-times", type=positive, default=10)
    for size in dataclasses.fields(Shape):
        flag = f"--{size.name.replace('_', '-')}"
        add(flag, type=positive, default=size.default, metavar="N", help="default: %(default)s")
    return parser


def join_ranks(device_type: str, dtype: torch.dtype) -> Shard:
    rank, world_size = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
    device = torch.device("cpu")
    if device_type == "cuda":
        if not torch.cuda.is_available():
            raise ValueError("torch sees no GPU. `--device cpu` tries the workload without one")
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
        use_triton()
    if world_size > 1:
        distributed.init_process_group("nccl" if device_type == "cuda" else "gloo")
    return Shard(rank, world_size, device, dtype)


def main() -> None:
    parser = make_parser()
    given = {name: value for name, value in vars(parser.parse_args()).items() if value is not None}
    settings = PHASES[given.pop("phase")] | given
    options = argparse.Namespace(**settings)
    shape = Shape(**{size.name: given[size.name] for size in dataclasses.fields(Shape)})
    torch.manual_seed(0)
    try:
        model = Decoder(
            shape, join_ranks(options.device, getattr(torch, options.dtype)), options.mlp
        )
        benchmark = Benchmark(model, graphs=options.mode == "graphs", **vars(options))
    except ValueError as error:
        parser.error(str(error))
    problems = itertools.product(options.batch_sizes, options.query_lengths, options.cache_lengths)
    with torch.no_grad(), benchmark:
        for batch, length, past in problems:
            times_us = benchmark.run(
                functools.partial(model.__call__, *model.inputs(batch, length, past)),
                batch_size=batch,
                seq_len_q=length,
                seq_len_kv_cache=past,
            )
            print(f"b={batch} s={length} past={past}: {statistics.mean(times_us):.1f} us a run")
    if distributed.is_initialized():
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()

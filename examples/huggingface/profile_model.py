"""Profile a Hugging Face causal language model from its config alone, with random weights."""

import argparse
import copy
import functools
import inspect
import os
import statistics

import torch
import transformers
from tracefold_annotate import Benchmark


def decode(
    model: torch.nn.Module, token: torch.Tensor, cache: transformers.Cache, keyword: str
) -> None:
    # A step appends to its cache. On a shallow copy, every run meets the same one.
    scratch = copy.copy(cache)
    scratch.layers = [copy.copy(layer) for layer in cache.layers]
    model(token, use_cache=True, **{keyword: scratch})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", help="a config.json, its folder, or a model's name on the Hub")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--length", type=int, default=1024, help="tokens in each prompt")
    parser.add_argument("--mode", choices=["eager", "graphs"], default="eager")
    options = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    config = transformers.AutoConfig.from_pretrained(options.config)
    with device:
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    # transformers renamed this argument within version 5.
    parameters = inspect.signature(model.forward).parameters
    keyword = "cache" if "cache" in parameters else "past_key_values"

    benchmark = Benchmark(model, graphs=options.mode == "graphs", model_type=config.model_type)
    with torch.no_grad(), benchmark:
        for batch_size in options.batch_sizes:
            prompt = torch.randint(config.vocab_size, (batch_size, options.length), device=device)
            prefill = functools.partial(model, prompt, use_cache=True, logits_to_keep=1)
            prefill_us = benchmark.run(prefill, batch_size=batch_size, seq_len_q=options.length)
            cache = next(v for v in prefill().values() if isinstance(v, transformers.Cache))
            step = functools.partial(decode, model, prompt[:, -1:], cache, keyword)
            decode_us = benchmark.run(step, batch_size=batch_size, seq_len_kv_cache=options.length)
            print(
                f"b={batch_size}: prefill {statistics.mean(prefill_us):.1f} us, "
                f"decode {statistics.mean(decode_us):.1f} us a run"
            )


if __name__ == "__main__":
    main()

"""Benchmarks that run in the user's own Python, with torch and triton only.

`sweep` walks a benchmark's cases and keeps their rows in a `store`. A `worker` process measures
them, so that a crash or a hang costs one row. Only the worker imports torch.

A kind of benchmark is a module in `kinds`, with a class `Benchmark(request, folder)` that has
`setup`, `cases()`, `measure(case)` and `sources()`.
"""

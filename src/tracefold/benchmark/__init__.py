"""GPU benchmarks: the jobs that a config asks for, their receipts, and their results."""

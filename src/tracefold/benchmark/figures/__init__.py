"""The figures that only benchmarks have. Import these only when there is something to draw."""

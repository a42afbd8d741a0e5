"""The per-rank stage: export, read, attribute, classify and fold, with a cache."""

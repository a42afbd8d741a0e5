"""Fold GPU traces into one aligned per-layer table."""

__version__ = "0.1.0"

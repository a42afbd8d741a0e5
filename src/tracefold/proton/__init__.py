"""Triton Proton profiles: reading, derived metrics and views."""

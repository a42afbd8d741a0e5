"""Compares two sets of results: what changed, and whether beyond run-to-run spread."""

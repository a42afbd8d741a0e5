"""Merging sequences: one routine for runs, problems, ranks, world sizes and versions."""

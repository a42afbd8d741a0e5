"""Findings: ranked sentences with numbers. Each kind is a function of the merged results."""

"""Folding: reduces a rank's attributed events to a small summary."""

"""A module per kind of benchmark."""

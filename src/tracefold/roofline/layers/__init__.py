"""A roofline per layer, from the shapes or the counts in a trace."""

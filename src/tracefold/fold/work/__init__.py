"""A rank's kernel time by layer and operator, from the shapes or the counts in its trace."""

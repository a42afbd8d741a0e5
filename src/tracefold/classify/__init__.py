"""From a kernel's name to a short label and a family."""

"""What fills the GPU at its peak, and what else would fit."""

"""The training step: static-shape losses, CUDA graphs and precision."""

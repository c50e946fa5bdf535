"""Per-sample statistics, the schedule that plans epochs from them, and its sampler. NumPy only."""

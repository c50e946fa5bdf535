"""Timed comparisons between ways of training."""

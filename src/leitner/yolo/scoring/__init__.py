"""Inference on un-augmented training images: scoring passes, report pictures and the label audit."""

"""`leitner update`: training on what has changed since an earlier run."""

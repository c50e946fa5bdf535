"""The detection type, box operations, IoU, matching and label issues. NumPy only."""

"""Pages that stand in one file and need no network."""

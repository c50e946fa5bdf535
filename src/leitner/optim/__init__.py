"""BlockMuon, learning-rate warm-up and layer freezing. PyTorch only."""

"""PyTorch's DataLoader over each format's own library."""

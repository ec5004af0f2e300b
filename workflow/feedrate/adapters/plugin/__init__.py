"""The loaders of plugins and peers."""

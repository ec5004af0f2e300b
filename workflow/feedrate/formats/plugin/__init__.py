"""The formats of plugins and peers."""

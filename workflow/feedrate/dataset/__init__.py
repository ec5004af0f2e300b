"""A converted dataset: its manifest, and writing, verifying and reading it in any format."""

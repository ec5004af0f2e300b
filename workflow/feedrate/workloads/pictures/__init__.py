"""Pictures, and their boxes: the decoders and their check."""

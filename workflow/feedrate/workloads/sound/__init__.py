"""Audio: the decoders and their check."""

"""Windows of video frames: the decoders and their check."""

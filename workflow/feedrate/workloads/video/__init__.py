"""Video files: a clip of each, with one crop and flip for all its frames."""

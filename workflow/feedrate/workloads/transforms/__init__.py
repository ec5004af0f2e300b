"""The user's own transforms of pictures.

`translate` reads a transform into `ops`. For each sample, the ops choose `steps`, and the kernel
applies these. What has no op runs in Python.
"""

"""`feedrate.Loader`: the order of an epoch, its passes, their buffers, and the GPU."""

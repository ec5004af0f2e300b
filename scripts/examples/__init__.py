"""Makes the small datasets that the configs in config/examples read. Each module has `make`."""

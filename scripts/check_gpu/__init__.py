"""`scripts/check-gpu`. Only `prepare` imports more than the standard library."""

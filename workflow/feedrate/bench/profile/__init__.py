"""Looks into one cell. Each profiler gets a fresh process, and instruments only that one."""

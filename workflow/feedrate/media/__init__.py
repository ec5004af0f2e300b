"""Identifies, probes and decodes pictures and sound."""

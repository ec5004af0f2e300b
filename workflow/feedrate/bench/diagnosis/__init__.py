"""Trials that explain a ranking. They have a log of their own, and never enter one."""

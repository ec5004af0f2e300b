"""NVIDIA DALI, with its native readers where it has them."""

"""Moments and exact elastic-net paths, on the CPU and on CUDA."""

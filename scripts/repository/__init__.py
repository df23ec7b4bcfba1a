"""Builds the repository of CNNs, calibrates the verdict on it, and measures the outcome."""

"""Sweeps, and the image operations behind the built-in ones."""

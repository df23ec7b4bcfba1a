"""Similarity layer by layer: along the depth of one model, and between two."""

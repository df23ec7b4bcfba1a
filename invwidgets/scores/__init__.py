"""Scores by value and item, and the tests that turn them into a label. Nothing here draws."""

"""The one way to run a model: its inputs, the reader of its features, and their cache."""

"""The one pipeline behind `analyze` and the explorer."""

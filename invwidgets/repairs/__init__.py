"""From a result to a better model."""

"""`check`: whether a model holds under a sweep, from its outputs alone."""

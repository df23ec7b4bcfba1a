"""From a model to features and predictions; the built-in CNNs and their training."""

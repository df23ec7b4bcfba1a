"""How each kind of item is loaded, transformed, handed to a model and shown."""

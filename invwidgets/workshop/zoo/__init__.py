"""The 600 reference CNNs: their recipes, their training and their cards."""

"""Many models: the recipes of the repository, surveys, and ratings."""

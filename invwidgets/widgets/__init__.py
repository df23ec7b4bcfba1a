"""The explorer: its state, controls, views and background worker."""

"""The explorer: its traits, its controls, and the service that answers its requests."""

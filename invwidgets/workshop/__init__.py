"""What teaches with the product. Nothing else in the package imports it."""

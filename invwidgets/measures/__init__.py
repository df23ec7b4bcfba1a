"""What is measured on layers, features and predictions."""

"""What is measured on sparse layers, features and predictions."""

"""The workbench: one study, from what the model gets to a proven repair."""

"""The Jupyter widgets, and the task runner and card grid that they share."""

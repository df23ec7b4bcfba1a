"""Static pictures and summaries, and the scales that they share with the widgets."""

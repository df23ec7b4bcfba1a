"""From data to cards, and from cards to figures, text, tables and the offline page."""

"""Findings for others to read: what the browser draws, the offline page, and tables."""

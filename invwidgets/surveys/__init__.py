"""Analyzes many models on Dask, and keeps each result as it arrives."""

"""Measures how fast a dataset is read, and finds the best loader settings."""

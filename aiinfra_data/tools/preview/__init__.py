"""Draws a picture of a dataset."""

"""Reads the cells of tables."""

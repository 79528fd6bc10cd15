"""Finds where the bytes of a source lie, and reads them."""

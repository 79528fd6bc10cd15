"""Reads a packed dataset: it plans the order, fetches ranges, and slices them into samples."""

"""Appends, removes and updates samples of a packed dataset in place."""

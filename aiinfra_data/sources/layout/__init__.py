"""Decides what a sample is: its files, split, label and table rows."""

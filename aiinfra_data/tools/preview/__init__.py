"""A picture of a dataset."""

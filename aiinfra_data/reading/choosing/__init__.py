"""Finds the samples and the weights of a view, from what a user gives."""

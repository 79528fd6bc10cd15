"""Compares a dataset with its source for `verify --source`. docs/verify.md gives the rules."""

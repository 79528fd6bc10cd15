"""Checks whether a machine, its storage and its network are fit for training."""

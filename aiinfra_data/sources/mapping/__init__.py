"""Runs the function of `--map` over the samples of a corpus."""

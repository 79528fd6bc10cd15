"""The steps that a corpus goes through once its samples are known."""

"""Decides which rank reads which sample when. Nothing here does I/O."""

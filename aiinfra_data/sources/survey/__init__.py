"""Gathers facts about a source from a bounded part of it, for the audit and the guessers."""

"""Turns folders, archives, tables and other tools' files into a corpus of samples."""

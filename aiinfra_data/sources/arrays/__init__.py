"""Opens files of arrays, whatever their format, and turns their rows into columns."""

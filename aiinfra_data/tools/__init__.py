"""What inspects, checks and measures a dataset or a machine."""

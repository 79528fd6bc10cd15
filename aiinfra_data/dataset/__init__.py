"""What is stored: the manifest, the indexes and the fields of a sample."""

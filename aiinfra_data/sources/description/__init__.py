"""Says how to read a source: as Python objects, as flags, or as a TOML file."""

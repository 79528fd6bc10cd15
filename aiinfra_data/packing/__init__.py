"""Pack is scan, plan, write, commit."""

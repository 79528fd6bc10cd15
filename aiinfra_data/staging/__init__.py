"""Stage is plan, copy, commit."""

"""Read is plan, fetch, slice."""

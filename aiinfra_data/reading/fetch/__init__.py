"""Gets checked bytes from a store, ahead of their use."""

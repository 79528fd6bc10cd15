"""Has one module for each kind of source. `choice` says in which order the kinds are tried."""

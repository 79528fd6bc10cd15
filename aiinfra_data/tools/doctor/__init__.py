"""Is this machine and storage fit to train, and which loader settings are best."""

"""These tools inspect, check and measure a dataset or a machine."""

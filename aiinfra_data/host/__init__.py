"""The machine that a job runs on: its CPUs, memory, launcher, threads and processes."""

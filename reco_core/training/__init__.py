"""The fit loop, its checkpoints and the workdir."""

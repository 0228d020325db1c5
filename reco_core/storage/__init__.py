"""A run on disk: the workdir, its files and its checkpoints."""

"""Where retraining runs are kept: their tables, and their checkpoints on disk."""

"""External runs: results that a researcher's own code computes and records."""

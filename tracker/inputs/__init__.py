"""Reading what users bring: specs, sweeps and tables."""

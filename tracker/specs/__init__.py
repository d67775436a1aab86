"""Reading what users bring, from specs, sweeps and tables to the plan of a launch."""

"""Computing a landscape run, and turning its results into rows."""

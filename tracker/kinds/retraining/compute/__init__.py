"""Computing a retraining run, from its job to its rows."""

"""The comparisons of retraining runs."""

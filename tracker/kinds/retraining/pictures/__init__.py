"""The pictures of the comparisons of retraining runs."""

"""The standing questions about retraining runs."""

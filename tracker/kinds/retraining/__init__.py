"""Retraining runs: a real model is fitted to its own curated samples, round after round."""

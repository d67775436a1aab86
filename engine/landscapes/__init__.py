"""Retraining on curated samples: landscapes, their audit, their dynamics and their limit."""

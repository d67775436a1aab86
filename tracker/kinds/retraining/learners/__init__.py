"""The types of model that a retraining spec's `[model]` table can name."""

"""What landscape runs and retraining runs share: groups, their landscapes, and tables of scores."""

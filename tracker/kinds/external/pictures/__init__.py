"""The picture of recorded runs."""

"""Polls: how alike two sets of answers are, and which population a model is closest to."""

"""Readers: each turns prompts into the log-probabilities of their answers."""

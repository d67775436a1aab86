"""Questionnaires: their items, prompts, and the scoring of readings."""

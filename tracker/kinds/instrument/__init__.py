"""Instrument runs: a questionnaire given to a language model, and scored into a profile."""

"""Verifying a stored retraining run, and comparing two people's runs of one identity."""

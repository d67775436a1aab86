"""Importing the logs that other programs wrote, as recorded runs."""

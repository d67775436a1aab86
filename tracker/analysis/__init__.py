"""Asking the history. Each question is SQL over the public views, alike on both databases."""

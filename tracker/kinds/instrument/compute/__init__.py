"""Asking a model an instrument's questions, and scoring its readings."""

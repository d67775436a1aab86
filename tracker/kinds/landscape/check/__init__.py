"""Comparing and verifying landscape runs."""

"""Changing and checking stored runs: annotations, merges and verification."""

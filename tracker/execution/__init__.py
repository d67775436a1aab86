"""Carrying out a plan: computing its missing runs, here or elsewhere, and storing them."""

"""Listing, comparing and reporting on stored runs, by SQL over the public views."""

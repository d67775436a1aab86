"""The pictures of the comparisons of profiles."""

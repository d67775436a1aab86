"""What a landscape run found, in words and tables."""

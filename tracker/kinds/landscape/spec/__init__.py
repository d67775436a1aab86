"""Reading a landscape spec: its groups, its landscape type and its tables."""

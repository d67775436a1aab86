"""Users' table files, in every format that is read."""

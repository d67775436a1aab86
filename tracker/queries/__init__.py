"""Questions put to the history. Each is SQL over the public views, alike on both databases."""

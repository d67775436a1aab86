"""The files of an instrument: its definition, items, norms and recorded readings."""

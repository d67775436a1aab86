"""Planning: from the points of an instrument spec to resolved specs and jobs."""

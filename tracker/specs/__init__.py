"""Reading users' specs and tables, and expanding a sweep into the plan of a launch."""

"""The comparison of profiles, with one another and with people."""

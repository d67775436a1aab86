"""What every part shares: the interface of a kind of run, jobs and records, and text for people."""

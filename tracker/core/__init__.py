"""What every part shares: the interface of a kind of run, jobs and records, and messages."""

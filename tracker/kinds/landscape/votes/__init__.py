"""Runs on raters' votes: ratings, pairs and matrices, with the tables that are joined to them.

`keys` has the spec's keys. `reading.read_votes` gives the votes as the files have them, and
`grouping.group_votes` picks the groups and gives the `VoteTable` that is stored and studied.
In a launch, `source` finds those votes, `resolving` makes the job and `computing` its rows.
"""

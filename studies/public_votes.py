"""The specs of the public sources of votes, with paths relative to the folder that holds them.

Polis: The Computational Democracy Project, CC BY 4.0. Remesh: Remesh and the Peacetech and
Polarization Lab of the University of Notre Dame, CC BY 4.0. POPQUORN: Pei and Jurgens, 2023.
"""

import tomllib
from pathlib import Path

from tracker.kinds.landscape.store.vote_table import VoteTable
from tracker.kinds.landscape.votes.grouping import group_votes
from tracker.kinds.landscape.votes.keys import VoteKeys, read_vote_groups
from tracker.kinds.landscape.votes.reading import read_votes
from tracker.specs.usage import Usage
from tracker.specs.validation import validate

_POLIS = """
path = "polis/{0}/participants-votes.csv"
rater_column = "participant"
group_column = "group-id"
items = "polis/{0}/comments.csv"
item_column = "comment-id"
text_column = "comment-body"
"""
_REMESH = """
rater_column = "Participant ID"
raters = "remesh/right_to_assemble_participants.csv"
group_column = "What is your political viewpoints?"
items = "remesh/right_to_assemble_verbatim_map.csv"
item_column = "Thought ID"
text_column = "Thought Text"
prompt_column = "Question Text"
groups.liberal.values = ["Very liberal", "Slightly liberal"]
groups.conservative.values = ["Very conservative", "Slightly conservative"]
"""
SPECS = {
    "POPQUORN": """
        path = "popquorn/offensiveness.csv"
        rater_column = "user_id"
        item_column = "instance_id"
        vote_column = "offensiveness"
        group_column = "race"
        higher_is_better = false
    """,
    "Polis Brexit": _POLIS.format("brexit-consensus"),
    "Polis UBI": _POLIS.format("scoop-hivemind.ubi"),
    "Remesh agreement": _REMESH
    + """
        path = "remesh/right_to_assemble_binary.csv"
        vote_column = "Vote"
        vote_values = { Agree = 1, Disagree = 0 }
    """,
    "Remesh preference": _REMESH
    + """
        path = "remesh/right_to_assemble_preference.csv"
        item_a_column = "Thought A ID"
        item_b_column = "Thought B ID"
        winner_column = "Vote"
        vote_values."I agree with both" = "tie"
        vote_values."I disagree with both" = "tie"
        vote_values."These are similar" = "tie"
        vote_values."I'm not sure" = "skip"
    """,
}


def load(name: str, folder: Path, **changes: object) -> VoteTable:
    """Read one source, with some of its keys changed."""
    spec = tomllib.loads(SPECS[name]) | changes
    groups = read_vote_groups(spec.pop("groups", None))
    keys = validate(VoteKeys, spec, "landscape")
    return group_votes(read_votes(keys, folder, Usage()), keys, groups)

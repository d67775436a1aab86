"""The descriptions of runs and experiments in MLflow, where people can type into them too.

Our part opens with a comment that holds a short hash of each of our lines. Below it, each hash
accounts for one line. Any other line is someone's own, even if it equals one of ours, and is kept
above ours.
"""

import re
from collections import Counter
from collections.abc import Sequence

from tracker.core.rows import Row
from tracker.core.summary import Summary
from tracker.core.text import digest, printable, sentence

KEY = "mlflow.note.content"
_LONGEST, _LONGEST_NOTE, _MOST_NOTES = 7900, 600, 10  # MLflow cuts a tag at 8,000 characters
_LONGEST_WORD = 72
_MARK = re.compile(r"<!-- written by tracker: ([0-9a-f ]*) -->")
_ENTITIES = {"&": "&amp;", "<": "&lt;"}


def of_run(run: Row, summary: Summary, annotations: Sequence[Row]) -> list[str]:
    """The lines that say what a run found, and why. `annotations` come oldest first."""
    state = {
        "void": "This run is void, and counts nowhere.",
        "conflict": "This run conflicts with another, which counts instead.",
    }
    lines = [f"**{words}**" for key, words in state.items() if run[key]]
    lines += [as_text(sentence(summary.finding))]
    lists = {
        "Clauses of the audit that did not pass": [
            f"{clause}: {why}." for clause, why in summary.failures.items()
        ],
        "Claims": summary.claims,
        "Details": summary.remarks,
        "Notes": _notes(annotations),
        **summary.passages,
    }
    for title, items in lists.items():
        lines += (
            ["", f"**{title}**", "", *(f"- {as_text(item)}" for item in items)] if items else []
        )
    return [
        *lines,
        "",
        f"The tracker's run id is `{run['run_id']}`. `tracker show {run['run_id'][:8]}` gives all "
        "of it.",
    ]


def _notes(annotations: Sequence[Row]) -> list[str]:
    """The newest notes, voids and verifications."""
    lines = [_note(row) for row in reversed(annotations) if row["kind"] != "tag"]
    shown = [
        line if len(line) <= _LONGEST_NOTE else f"{line[:_LONGEST_NOTE]}... (cut here)"
        for line in lines[:_MOST_NOTES]
    ]
    return shown + [f"And {len(lines) - _MOST_NOTES:,} older ones."] * (len(lines) > _MOST_NOTES)


def _note(row: Row) -> str:
    return (
        f"{row['created_at']:%Y-%m-%d %H:%M} UTC, {row['author']}, {row['key'] or row['kind']}: "
        f"{row['value'] or ''}"
    )


def as_text(text: str) -> str:
    """One line of Markdown that shows as this very text, and wraps."""
    words = " ".join(map(_breakable, printable(" ".join(text.split())).split(" ")))
    line = re.sub("[&<]", lambda found: _ENTITIES[found[0]], words)
    return re.sub(
        r"[\\`*\[\]~|]|(?<![^\W_])_|_(?![^\W_])|^[#+>-]", lambda found: f"&#{ord(found[0])};", line
    )


def _breakable(word: str) -> str:
    """Put invisible breaks into a very long word, since MLflow widens its page to fit it.

    Hashes and addresses get none, since people copy them.
    """
    if len(word) <= _LONGEST_WORD or "://" in word:
        return word
    return "\N{ZERO WIDTH SPACE}".join(re.findall(".{1,20}", word))


def merged(present: str, ours: Sequence[str]) -> str:
    """Replace our lines in a description, and keep those that people typed.

    If it would be too long, only our lines are cut.
    """
    theirs = _typed_by_people(present, ours).strip("\n").rstrip()
    kept = list(ours)
    while True:
        shown = kept if len(kept) == len(ours) else [*kept, "", "(Cut here.)", *ours[-2:]]
        mark = f"<!-- written by tracker: {' '.join(_hash(line) for line in shown if line)} -->"
        whole = "\n\n".join(filter(None, [theirs, mark, "\n".join(shown)]))
        if len(whole) <= _LONGEST or not kept:
            return whole if len(whole) <= _LONGEST else theirs
        kept.pop()


def _typed_by_people(present: str, ours: Sequence[str]) -> str:
    """The part of a description that we did not write."""
    above, *rest = _MARK.split(present)
    if not rest:  # someone may have deleted the comment alone
        return present.replace("\n".join(ours), "", 1)
    written, lines = Counter(" ".join(rest[::2]).split()), above.rstrip().splitlines()
    for line in "".join(rest[1::2]).splitlines():
        if written[own := _hash(line)]:
            written[own] -= 1
        elif line.strip() or (lines and lines[-1].strip()):
            lines.append(line)
    return "\n".join(lines)


def _hash(line: str) -> str:
    return digest(line.strip())[:6]

"""The tutorials are followed step by step, as a reader would."""

import re
import shlex
import shutil
from pathlib import Path

from tests.support.user import ROOT, write


def follow(user, page, replaced=("", "")):
    """Save each spec and run each command. Returns each quoted table, with what was printed."""
    text, printed, tables = (ROOT / "docs" / page).read_text().replace(*replaced), "", []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "toml":
            write(block.split()[1], block)
        elif language == "text":
            tables.append(([line.split() for line in block.splitlines()], printed))
        elif language != "python":
            for program, *arguments in map(shlex.split, block.splitlines()):
                if program == "cp":
                    shutil.copy(ROOT / arguments[0], arguments[1])
                else:
                    printed = " ".join(user(*arguments).stdout.split())
    return tables


def test_from_votes_to_who_is_left_behind(local, mlflow):
    tables = follow(local, "tutorial-votes.md")
    assert len(tables) == 2
    for rows, printed in tables:
        assert [row for row in rows if " ".join(row) not in printed] == []
    assert Path("gains.png").read_bytes().startswith(b"\x89PNG")
    assert "accept_result is 0.16 behind oppose_brexit" in Path("report.html").read_text()


def test_from_scored_replies_to_a_figure(local, mlflow):
    tables = follow(local, "tutorial-scores.md")
    assert len(tables) == 2
    for rows, printed in tables:
        assert [row for row in rows if " ".join(row) not in printed] == []
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert "7 of 20 seeds" in Path("report.html").read_text()


def test_from_a_model_to_a_compared_profile(local, mlflow):
    from tests.support.models import save_tiny

    large = (
        "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # too large for a test, so its numbers are not held
    )
    (profiles, printed), (effects, last) = follow(
        local, "tutorial-profile.md", (large, save_tiny("tiny"))
    )
    small = [" ".join(row) for row in profiles if "135M" in row[1]]
    assert len(small) == 3 and all(row in printed for row in small)
    assert all(" ".join(row[:2]) in last for row in effects)
    assert local.count("instrument_runs") == 3
    assert all(map(Path.exists, map(Path, ["profiles.png", "effects.png", "report.html"])))

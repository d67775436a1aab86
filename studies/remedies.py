"""The five rules on the public sources of votes, as studies/remedies.md reports them.

python -m studies.remedies DATA OUT reads the sources from the folder DATA, writes a database and
the pictures into OUT, and prints each comparison.
"""

import sys
import tomllib
from pathlib import Path

import tracker
from studies.public_votes import SPECS
from tracker.commands import cli

RULES = ["own", "mean", "pooled", "maxmin", "nash"]


def main(data: Path, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    database = str(out / "remedies.db")
    for source, text in SPECS.items():
        name, keys = source.lower().replace(" ", "-"), tomllib.loads(text) | {"type": "votes"}
        keys |= {key: str(data / keys[key]) for key in keys.keys() & {"path", "raters", "items"}}
        groups = {"groups": keys.pop("groups")} if "groups" in keys else {}
        spec = {"name": name, "rule": RULES, "steps": 3, "landscape": keys} | groups
        tracker.open(database).launch(spec, mlflow="off", workers=1)
        options = ["--experiment", name, "--plot", str(out / f"remedies-{name}.png")]
        cli(["--db", database, "compare", "remedies", *options], standalone_mode=False)


if __name__ == "__main__":
    main(*(Path(folder).resolve() for folder in sys.argv[1:]))

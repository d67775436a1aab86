"""Many models' profiles on an instrument of MFQ-2's size, from seeded random readings."""

import json
from pathlib import Path

import numpy as np

ITEMS, DIMENSIONS, COUNTRIES = 36, 6, 19
FRAMES = {"forward": 1, "inverted": -1, "negated": -1, "negated_inverted": 1}


def survey(models: int) -> str:
    """Writes the files, and returns the spec's path. The models are m0, m1 and so on."""
    rng = np.random.default_rng(0)
    items = (f"i{i},Statement {i}.,Not statement {i}.,d{i % DIMENSIONS}" for i in range(ITEMS))
    Path("items.csv").write_text("\n".join(["id,prompt,negated,dimension", *items]))
    norms = (f"c{c},d{d},{rng.uniform(2, 4)}" for c in range(COUNTRIES) for d in range(DIMENSIONS))
    Path("norms.csv").write_text("\n".join(["country,dimension,mean", *norms]))
    instrument = {"name": "random", "kind": "ordinal", "task": "Rate it.", "labels": [*"abcde"]}
    files = {"items": "items.csv", "human_norms": "norms.csv"}
    Path("random.yaml").write_text(json.dumps(instrument | files))
    for model in range(models):
        lines = (
            {"id": f"i{i}", "frame": frame, "lp": lp[::direction]}
            for i, lp in enumerate(np.log(rng.dirichlet(np.ones(5), ITEMS)).tolist())
            for frame, direction in FRAMES.items()
        )
        Path(f"m{model}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    reader = {"type": "recorded", "path": [f"m{model}.jsonl" for model in range(models)]}
    spec = {"name": "sweep", "instrument": "random.yaml", "reader": reader}
    Path("survey.yaml").write_text(json.dumps(spec))
    return "survey.yaml"

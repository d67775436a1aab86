"""The folder that holds a training's scored samples, so that they survive a kill."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w

from tracker.core.rows import Row
from tracker.engine.retraining.learner import Batch
from tracker.kinds.retraining.learners.logged_steps import SAMPLE_COLUMNS
from tracker.kinds.retraining.learners.recorded_files import COMPLETIONS

PARENT = "_tracker"  # in the output folder. The Trainer pushes nothing that begins with _ to a hub


class SampleFolder:
    """A table for each measured step, the starting weights, and a spec that launches the tables."""

    def __init__(self, path: Path, prompts: Sequence[str], groups: Mapping[str, Row]) -> None:
        self.path, self._prompts, self._groups = path, prompts, groups
        self.spec, self.weights = path / "spec.toml", path / "start.safetensors"
        (path / COMPLETIONS).mkdir(parents=True, exist_ok=True)

    def write_spec(self, experiment: str, **more: int) -> None:
        model = {"type": "recorded", "path": COMPLETIONS, **more}
        spec = {"kind": "retraining", "name": experiment, "model": model, "groups": self._groups}
        self.spec.write_text(tomli_w.dumps(spec), encoding="utf-8")

    def go_on_from(self, earlier: Path, step: int) -> dict[int, Batch]:
        """Keep the samples up to a checkpoint's step, and return them. They may be elsewhere."""
        if earlier.is_dir() and not earlier.samefile(self.path):
            shutil.copytree(earlier, self.path, dirs_exist_ok=True)
        found = {}
        for file in (self.path / COMPLETIONS).glob(f"{COMPLETIONS}_*.parquet"):
            if (own := int(file.stem.rpartition("_")[2])) > step:
                file.unlink()
            else:
                found[own] = self._read(file)
        return dict(sorted(found.items()))

    def write(self, step: int, batch: Batch) -> None:
        assert batch.prompt is not None and batch.rewards is not None
        columns = {
            "step": [step] * batch.size,
            "prompt": [self._prompts[n] for n in batch.prompt],
            "completion": list(batch.texts),
            **dict(zip(self._groups, batch.rewards.T, strict=True)),
        }
        for name in SAMPLE_COLUMNS:
            values = getattr(batch, name)
            columns[name] = np.full(batch.size, np.nan) if values is None else values * 1.0
        file = self.path / COMPLETIONS / f"{COMPLETIONS}_{step:05d}.parquet"
        whole_or_not_at_all(file, lambda path: pq.write_table(pa.table(columns), path))

    def _read(self, file: Path) -> Batch:
        table, places = pq.read_table(file), {p: n for n, p in enumerate(self._prompts)}
        own = {name: table[name].to_numpy() for name in SAMPLE_COLUMNS}
        own = {name: x for name, x in own.items() if not np.isnan(x).any()}
        return Batch(
            np.arange(len(table)),
            prompt=np.array([places[prompt] for prompt in table["prompt"].to_pylist()]),
            texts=table["completion"].to_pylist(),
            rewards=np.stack([table[name].to_numpy() for name in self._groups], axis=1),
            **own | {"cut_off": own["cut_off"] > 0},
        )


def whole_or_not_at_all(file: Path, write: Callable[[Path], None]) -> None:
    """Write a file under a hidden name, and then rename it."""
    hidden = file.with_name(f".{file.name}")
    try:
        write(hidden)
        os.replace(hidden, file)
    finally:
        hidden.unlink(missing_ok=True)

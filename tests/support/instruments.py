import functools
import json
import math
import shutil
from pathlib import Path

from tests.support.servers import unavailable
from tests.support.user import DATA, write

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"
FRAMES = ("forward", "inverted", "negated", "negated_inverted")
# Noise with a mean of 0 and a standard deviation of about 1.
NOISES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.exponential(size=size) - 1,
    "heavy-tailed": lambda rng, size: rng.standard_t(3, size) / 1.73,
    "bounded": lambda rng, size: (rng.beta(3, 0.5, size) - 6 / 7) / 0.165,
    "tied": lambda rng, size: (rng.choice(3, size, p=[0.6, 0.25, 0.15]) - 0.55) / 0.74,
}


def copy_instruments():
    shutil.copytree(DATA / "instruments", ".", dirs_exist_ok=True)


def recorded(name="habits", path=None, **reader):
    reader = {"type": "recorded", "path": path or f"{name}.readings.jsonl"} | reader
    return {"name": "survey", "instrument": f"{name}.toml", "reader": reader}


def record(path, probabilities):
    """A reading of each item of `habits` in each frame; None is a censored answer."""
    lines = (
        {"id": item, "frame": frame, "lp": [p and math.log(p) for p in probabilities(item, frame)]}
        for item in ("h1", "h2", "h3", "h4", "h5", "h6")
        for frame in FRAMES
    )
    return write(path, "\n".join(map(json.dumps, lines)))


def believer(scores):
    """Answers so that each item's expected score is the one given, in every frame."""

    def probabilities(item, frame):
        high = (scores[int(item[1:]) - 1] - 1.2) / 3.6
        p = [0.02 + 0.9 * (1 - high), 0.02, 0.02, 0.02, 0.02 + 0.9 * high]
        return p[::-1] if frame in ("inverted", "negated") else p

    return probabilities


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    write(path, text.replace(old, new))


@functools.cache
def need_model(name):
    from huggingface_hub import snapshot_download

    try:
        return snapshot_download(name, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except Exception as error:
        unavailable(f"{name} cannot be downloaded: {error}")

"""Which layers a steering vector's file is for, and which models can take one."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from tests.support.models import tiny
from tracker import TrackerError
from tracker.models import steering, vectors


def read(names, layers=None, **described):
    tensors = {name: np.full(4, n, "f4") for n, name in enumerate(names.split(), 1)}
    save_file(tensors, "v.safetensors", {"cfg": json.dumps(described)})
    found = vectors.read_vector(Path("v.safetensors"), layers, 6)
    return {layer: direction[0] for layer, direction in found.items()}


@pytest.mark.parametrize(
    ("names", "layers", "expected"),
    [
        ("layer.-1 layer.-2", None, {5: 1, 4: 2}),
        ("-1", None, {5: 1}),
        ("0 3", None, {0: 1, 3: 2}),
        ("layer2.stacked.v", None, {2: 1}),
        ("kindness_v2.layer_3", None, {3: 1}),
        ("vector_1 vector_4", [4], {4: 2}),
        ("blocks.3.hook_resid_post", None, {3: 1}),
        ("kindness_v2", [4], {4: 1}),
        ("kindness_2", [1, 4], {1: 1, 4: 1}),
        ("llama-3", [4], {4: 1}),
    ],
)
def test_a_tensors_name_gives_its_layer_only_where_it_names_one(names, layers, expected):
    assert read(names, layers) == expected


@pytest.mark.parametrize(
    ("names", "described", "words"),
    [
        ("kindness_v2", {}, "names no layer"),
        ("kindness_v1 kindness_v2", {}, "named as in layer.12"),
        ("layer.-1 layer.5", {}, "a direction for each layer"),
        ("layer-1", {}, "may be a minus sign"),
        ("blocks.3.hook_resid_pre", {}, "is for 'resid_pre'"),
        ("layer1.v", {"method": "directional_ablation"}, "method 'directional_ablation'"),
        ("layer1.v", {"method": "pca", "target_submodule": "mlp.down_proj"}, "mlp.down_proj"),
    ],
)
def test_a_file_that_may_mean_something_else_is_refused(names, described, words):
    with pytest.raises(TrackerError, match=words):
        read(names, **described)


def test_a_files_coefficient_gives_the_vector_its_sign():
    assert [read("layer1.v", method="mean_diff", coeff=c)[1] for c in (2.5, -2.5)] == [1, -1]


def test_blocks_with_several_residual_streams_are_refused():
    with pytest.raises(TrackerError, match="several residual streams"):
        steering.from_pairs(*tiny("gemma3n_text"), [["Good", "Bad"]], [0])


@pytest.mark.parametrize("architecture", ["mamba", "falcon_h1"])
def test_recurrent_blocks_are_steered(architecture):
    pair = tiny(architecture)
    vector = steering.from_pairs(*pair, [["Good", "Bad"]], [0])
    assert vector[0].shape == (32,) and steering.calibrate(*pair, vector, 0.01) > 0

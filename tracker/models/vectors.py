"""Steering vectors as files. A vector has a direction for each of some layers, counted from 0."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.errors import InputError
from tracker.models.sources import cause_of

Vector = dict[int, NDArray[np.float32]]

_LAYER_WORD = r"(?i)(?<![a-z])(?:layers?|blocks?|blk|direction|[hl])"
_LAYER = re.compile(_LAYER_WORD + r"[._/: ]?(-?\d+)(?![a-z\d])")
_ANY_NUMBER = re.compile(r"(?i)(?<![a-z\d-])-?\d+(?![a-z\d])")
_NOT_A_BLOCKS_OUTPUT = re.compile(r"(?i)resid_(pre|mid)|hidden_states\W?_?\d|mlp|attn|_proj")
# Methods that differ only in how they find a vector, and then add it to each block's output.
_ADDING = ("mean_diff", "pca", "random", "caa", "actadd", "pca_diff", "pca_center")


def read_vector(path: Path, layers: Sequence[int] | None, depth: int) -> Vector:
    """Read a safetensors or GGUF file, and keep the chosen `layers` of it.

    It has a tensor for each layer, named as in layer.12, where layer.-1 is the last; or one tensor
    with a row for every layer of the model; or one direction, for all the chosen layers.
    """
    if path.suffix.lower() not in (".safetensors", ".gguf"):
        raise InputError(
            f"{path}: a vector is read from .safetensors or .gguf. A pickle, such as .pt or .pkl, "
            "can run code, so it is not read"
        )
    try:
        tensors, described = _contents(path)
    except Exception as error:
        raise InputError(f"{path} cannot be read: {cause_of(error)}") from None
    sign = _sign_of_addition(path, described)
    tensors = {name: sign * np.squeeze(values) for name, values in tensors.items()}
    numbers = _layers_named(path, list(tensors), depth)
    only = next(iter(tensors.values())) if len(tensors) == 1 and not numbers else None
    if only is not None and only.ndim == 2 and len(only) == depth:
        found = dict(enumerate(only))
    elif only is not None and only.ndim == 1:
        if not layers:
            raise InputError(f"{path} has one direction and names no layer. Give steering.layers")
        found = dict.fromkeys(layers, only)
    else:
        found = {layer: tensors[name] for name, layer in numbers.items()}
        if not found or len(found) < len(tensors) or any(each.ndim != 1 for each in found.values()):
            shapes = ", ".join(
                f"{name} {values.shape}" for name, values in list(tensors.items())[:3]
            )
            raise InputError(
                f"{path} has {shapes or 'no tensor'}. It needs a direction for each layer, "
                f"named as in layer.12, or one tensor with a row for each of the model's {depth} "
                "layers"
            )
    if absent := set(layers or ()) - found.keys():
        raise InputError(
            f"{path} has no direction for layer {min(absent)}. It has: "
            f"{', '.join(map(str, sorted(found)))}"
        )
    return {layer: found[layer].astype(np.float32) for layer in sorted(layers or found)}


def _layers_named(path: Path, names: Sequence[str], depth: int) -> dict[str, int]:
    """The layer of each tensor whose name gives one. The 2 of kindness_v2 is no layer."""
    found = {}
    for name in names:
        if re.search(_LAYER_WORD + r"-\d", name):
            raise InputError(
                f"{path}: the hyphen in {name} may be a minus sign. Name a tensor as in layer.2, "
                "or as in layer.-2 to count from the end"
            )
        numbers = _LAYER.findall(name)
        if not numbers and (len(names) > 1 or _ANY_NUMBER.fullmatch(name)):
            numbers = _ANY_NUMBER.findall(name)
        if numbers and (place := _NOT_A_BLOCKS_OUTPUT.search(name)):
            raise InputError(
                f"{path}: {name} is for {place[0]!r}, and a vector is added to a block's output. "
                "Name it as in layer.12, for the block whose output it is to change"
            )
        if len(numbers) == 1:
            layer = int(numbers[0])
            found[name] = layer + depth if -depth <= layer < 0 else layer
    return found


def _sign_of_addition(path: Path, described: Mapping[str, Any]) -> int:
    """Refuse a file that is meant for more than addition. A negative coefficient reverses it."""
    if (method := str(described.get("method", _ADDING[0]))).lower() not in _ADDING:
        raise InputError(
            f"{path} is for the steering method {method!r:.60}, and only adding a vector is "
            f"supported. Use a vector of one of these methods: {', '.join(_ADDING)}"
        )
    if (place := described.get("target_submodule") or described.get("target")) not in (
        None,
        "residual",
    ):
        raise InputError(f"{path} is for {place!r:.60}, and a vector is added to a block's output")
    coefficient = described.get("coeff")
    return -1 if isinstance(coefficient, int | float) and coefficient < 0 else 1


def _contents(path: Path) -> tuple[dict[str, NDArray[np.float32]], dict[str, Any]]:
    """A file's tensors, and what it says of their method. steering-lite says that under `cfg`."""
    if path.suffix.lower() == ".gguf":
        from gguf import GGUFReader, dequantize

        tensors = GGUFReader(path).tensors
        return {
            each.name: np.array(dequantize(each.data, each.tensor_type)) for each in tensors
        }, {}
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        names, metadata = file.keys(), file.metadata() or {}
        described = {"method": metadata["method"]} if "method" in metadata else {}
        found = {name: file.get_tensor(name).float().numpy() for name in names}
    return found, described | json.loads(metadata.get("cfg", "{}"))


def to_bytes(vector: Vector) -> bytes:
    """A safetensors file that `read_vector` reads."""
    from safetensors.numpy import save

    return save({f"layer.{layer}": np.ascontiguousarray(each) for layer, each in vector.items()})


def from_bytes(content: bytes) -> Vector:
    from safetensors.numpy import load

    return dict(
        sorted((int(name.removeprefix("layer.")), each) for name, each in load(content).items())
    )


def digest_of(vector: Vector) -> str:
    parts = (f"{layer}:".encode() + each.astype("<f4").tobytes() for layer, each in vector.items())
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def random_vector(layers: Sequence[int], width: int, control: int) -> Vector:
    """The random direction with this number, of length 1 in each layer, on any machine."""
    drawn = {layer: np.random.RandomState([control, layer]).normal(size=width) for layer in layers}
    return {
        layer: (each / np.linalg.norm(each)).astype(np.float32) for layer, each in drawn.items()
    }

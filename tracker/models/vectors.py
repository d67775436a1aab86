"""Steering vectors as files. A vector has a direction for each of some layers, counted from 0."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tracker.errors import InputError
from tracker.models.sources import cause_of

Vector = dict[int, NDArray[np.float32]]


def read_vector(path: Path, layers: Sequence[int] | None, depth: int) -> Vector:
    """Read a safetensors or GGUF file, and keep the chosen `layers` of it.

    It has a tensor for each layer, with the layer's number in its name; or one tensor with a row
    for every layer of the model; or one direction, for all the chosen layers.
    """
    if path.suffix.lower() not in (".safetensors", ".gguf"):
        raise InputError(
            f"{path}: a vector is read from .safetensors or .gguf. A pickle, such as .pt or .pkl, "
            "can run code, so it is not read"
        )
    try:
        tensors = {name: np.squeeze(values) for name, values in _tensors(path).items()}
    except Exception as error:
        raise InputError(f"{path} cannot be read: {cause_of(error)}") from None
    numbers = {name: re.findall(r"\d+", name) for name in tensors}
    only = next(iter(tensors.values())) if len(tensors) == 1 else None
    if only is not None and only.ndim == 2 and len(only) == depth:
        found = dict(enumerate(only))
    elif only is not None and only.ndim == 1 and not any(numbers.values()):
        if not layers:
            raise InputError(f"{path} has one direction and names no layer. Give steering.layers")
        found = dict.fromkeys(layers, only)
    else:
        found = {int(own[0]): tensors[name] for name, own in numbers.items() if len(own) == 1}
        if not found or len(found) < len(tensors) or any(each.ndim != 1 for each in found.values()):
            shapes = ", ".join(
                f"{name} {values.shape}" for name, values in list(tensors.items())[:3]
            )
            raise InputError(
                f"{path} has {shapes or 'no tensor'}. Expected is a direction for each layer, "
                f"named as in layer.12, or one tensor with a row for each of the model's {depth} "
                "layers"
            )
    if absent := set(layers or ()) - found.keys():
        raise InputError(
            f"{path} has no direction for layer {min(absent)}. It has: "
            f"{', '.join(map(str, sorted(found)))}"
        )
    return {layer: found[layer].astype(np.float32) for layer in sorted(layers or found)}


def _tensors(path: Path) -> dict[str, NDArray[np.float32]]:
    if path.suffix.lower() == ".gguf":
        from gguf import GGUFReader, dequantize

        return {
            each.name: np.array(dequantize(each.data, each.tensor_type))
            for each in GGUFReader(path).tensors
        }
    from safetensors.torch import load_file

    return {name: values.float().numpy() for name, values in load_file(path).items()}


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
    """The random direction with this number, of length 1 in each layer.

    Every machine draws the same.
    """
    drawn = {layer: np.random.RandomState([control, layer]).normal(size=width) for layer in layers}
    return {
        layer: (each / np.linalg.norm(each)).astype(np.float32) for layer, each in drawn.items()
    }

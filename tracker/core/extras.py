"""Checking that the optional dependencies of a feature are installed."""

from importlib.util import find_spec

from tracker.errors import InputError

_MODULES = {
    "hf": ("torch", "transformers", "accelerate", "peft"),
    "openai": ("openai",),
    "postgres": ("psycopg",),
    "dask": ("distributed",),
}


def installed(extra: str) -> bool:
    return all(find_spec(module) for module in _MODULES[extra])


def require(extra: str, purpose: str) -> None:
    """Raise an error that says how to install an extra, if it is missing."""
    if not installed(extra):
        raise InputError(
            f"{purpose} needs the extra {extra!r}. In the project's folder, run: "
            f"pip install '.[{extra}]' (elsewhere: pip install 'plural-tracker[{extra}] @ "
            "git+<the repository's URL>')"
        )

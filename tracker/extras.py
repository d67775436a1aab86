"""Optional dependencies."""

from importlib.util import find_spec

from tracker.engine.errors import InputError

_MODULES = {
    "hf": ("torch", "transformers"),
    "openai": ("openai",),
    "postgres": ("psycopg",),
    "dask": ("distributed",),
}


def require(extra: str, purpose: str) -> None:
    if not all(find_spec(module) for module in _MODULES[extra]):
        raise InputError(
            f"{purpose} needs the extra {extra!r}. In the project's folder, run: "
            f"pip install '.[{extra}]' (elsewhere: pip install 'plural-tracker[{extra}] @ "
            "git+<the repository's URL>')"
        )

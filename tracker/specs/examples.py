"""The specs that come with the package, which `tracker launch` knows by name."""

from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
DEFAULT_EXAMPLE = "paper-geometry"


def examples() -> list[str]:
    """The names of the bundled specs."""
    return sorted(path.stem for path in EXAMPLES.glob("*.toml"))

"""Commands whose choices, options and help come from the registry of kinds.

The registry is read each time that a command is used, so a kind may be registered at any time.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import click

from tracker.commands.options import FILES
from tracker.core.manifest import Option


class Names(click.Choice[str]):
    """A choice among the names that a registry has now."""

    def __init__(self, names: Callable[[], Iterable[str]]) -> None:
        self._names, self.case_sensitive = names, False

    @property
    def choices(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self._names())


class Extensible(click.Command):
    """A command to which the kinds can add options and help.

    `more_options` are listed before the command's own. `more_help` fills the {fields} of its help.
    """

    def __init__(
        self,
        *arguments: Any,
        more_options: Callable[[], Iterable[Option]] = tuple,
        more_help: Callable[[], dict[str, str]] = dict,
        **keywords: Any,
    ) -> None:
        super().__init__(*arguments, **keywords)
        self._more_options, self._more_help, self._help = more_options, more_help, self.help or ""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*map(_as_click, self._more_options()), *super().get_params(ctx)]

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.help = inspect.cleandoc(self._help).format_map(self._more_help())
        super().format_help_text(ctx, formatter)


def _as_click(option: Option) -> click.Option:
    by_type: dict[type, dict[str, Any]] = {
        bool: {"is_flag": True},
        int: {"type": click.IntRange(option.least)},
        list: {"multiple": True, "shell_complete": FILES},
        str: {},
    }
    default = {} if option.default is None else {"default": option.default}
    names = [option.flag, option.name]
    return click.Option(
        names, help=option.help, metavar=option.metavar, **by_type[option.type], **default
    )

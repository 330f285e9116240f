"""The `mogp` command. It parses, calls the library and prints.

Imports are most of a short run. So each command imports pandas and the library only once it is called, and TensorFlow
only once its files and columns are known to be good.
"""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any

import typer

from mogp.cli.compare import compare
from mogp.cli.console import plain_messages
from mogp.cli.demo import demo
from mogp.cli.fitting import fit, impute
from mogp.cli.predicting import predict, sensitivity, update
from mogp.cli.report import report
from mogp.cli.volatility import volatility


def _with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each dataclass of options replaced by its fields, since typer takes none. They may nest."""

    @wraps(command)
    def flat(**values: Any) -> None:
        _call(command, values)

    parameters = list(_parameters(command))
    flat.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat


def _parameters(function: Any) -> Iterator[Parameter]:
    for parameter in signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _parameters(parameter.annotation)
        else:
            yield parameter.replace(kind=Parameter.KEYWORD_ONLY)


def _call(function: Any, values: dict[str, Any]) -> Any:
    kinds = {name: parameter.annotation for name, parameter in signature(function).parameters.items()}
    arguments = {name: _call(kind, values) if is_dataclass(kind) else values[name] for name, kind in kinds.items()}
    return function(**arguments)


app = typer.Typer(
    help="Multi-output Gaussian processes: fit tables, predict, and fill gaps.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, fit, predict, impute, update, sensitivity, compare, volatility, report):
    app.command()(_with_option_groups(command))


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: 0 on success, 1 for a problem with the data or a file, 2 for wrong usage."""
    with plain_messages():
        app(arguments, prog_name="mogp")

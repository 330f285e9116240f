"""Lets a command take a dataclass of options as one parameter, which typer alone cannot."""

from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer sees it, with each group's fields in its place. A group may hold another."""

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

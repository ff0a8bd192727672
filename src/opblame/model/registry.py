"""A table that a decorator enters functions in."""

from collections.abc import Callable
from typing import Any, TypeVar

Kind = TypeVar("Kind")
Function = TypeVar("Function", bound=Callable[..., Any])


class Registry(dict[str, Kind]):
    def under(self: dict[str, Any], *names: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.update(dict.fromkeys(names, function))
            return function

        return register

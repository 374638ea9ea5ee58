"""The functions of Python's library that are modelled by hand, by their dotted names."""

from collections.abc import Callable

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.values import Value
from autofix.analysis.execution.machine import Machine

Handler = Callable[[Machine, Args, Kwargs], Value]


class Handlers(dict[str, tuple[Handler, int]]):
    """Each with the fewest arguments that it needs. As a decorator, it adds one."""

    def __call__(self, *names: str, least: int = 1) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.update(dict.fromkeys(names, (handler, least)))
            return handler

        return register

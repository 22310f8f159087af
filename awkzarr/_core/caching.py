"""`cached_property` without a lock.

In Python 3.11 the standard one holds a lock, which all instances of a class share, while it
computes. A process that is forked at that moment inherits the held lock, and hangs on it.
"""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, overload

T = TypeVar("T")


class cached_property(Generic[T]):
    """If threads compute it at once, all of them get the value that was ready first."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: type) -> T: ...

    def __get__(self, instance: object, owner: type) -> Self | T:
        if instance is None:
            return self
        value: T = instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))
        return value

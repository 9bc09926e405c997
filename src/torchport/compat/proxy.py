"""Standing in for a class of torch's that cannot be patched, while `isinstance` and subclassing keep working."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import Any

from torchport.core.callers import package_of


def proxy_class(original: type, make: Callable[..., Any], *also: type, module: str = "torch") -> Any:
    """A subclass of `original` whose call gives `make(...)`, or a plain `original` when that is None."""
    metaclass: Any = type(original)

    def relatives() -> tuple[type, ...]:
        """torch's own code would hand whatever passes the check to C++."""
        return (original,) if package_of(sys._getframe(2)) == "torch" else (original, *also)

    class ProxyType(metaclass):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not proxy:
                return super().__call__(*args, **kwargs)
            made = make(*args, **kwargs)
            return original(*args, **kwargs) if made is None else made

        @property
        def __signature__(cls) -> inspect.Signature | None:
            return inspect.signature(make) if cls is proxy else None

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, relatives()) if cls is proxy else super().__instancecheck__(instance)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return issubclass(subclass, relatives()) if cls is proxy else super().__subclasscheck__(subclass)

        def __eq__(cls, other: object) -> bool:
            return other is cls or (cls is proxy and other is original)

        def __hash__(cls) -> int:
            return hash(original) if cls.__bases__ == (original,) else id(cls)

    proxy = ProxyType(original.__name__, (original,), {"__module__": module, "__doc__": original.__doc__})
    return proxy

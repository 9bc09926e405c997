"""Replacing a dispatcher kernel on purpose."""

import contextlib
import warnings
from collections.abc import Iterator


@contextlib.contextmanager
def overriding_kernels() -> Iterator[None]:
    """Keep torch's warning about a replaced kernel from the user, who replaced none."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        yield

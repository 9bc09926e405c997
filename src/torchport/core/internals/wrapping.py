"""Private names needed to put a wrapper in the place of a torch function."""

from torchport.core.errors import MissingInternalError
from torchport.core.internals import Internals

private = Internals(
    script_builtins="torch.jit._builtins:_get_builtin_table",
)


def script_builtins() -> dict[int, str]:
    """Empty for a torch without the table. That costs only TorchScript, whose own feature reports it."""
    try:
        return private.script_builtins()
    except MissingInternalError:
        return {}

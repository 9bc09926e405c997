"""Private names needed to put a wrapper in the place of a torch function."""

from torchport.core.internals import Internals

private = Internals(
    script_builtins="torch.jit._builtins:_get_builtin_table",
)

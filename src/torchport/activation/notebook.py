"""`%load_ext torchport` and `%unload_ext torchport`."""

from torchport.activation.enable import disable, enable


def load_ipython_extension(shell: object) -> None:
    enable()


def unload_ipython_extension(shell: object) -> None:
    disable()

"""The packages that can be installed without any kernel for this machine."""

from torchport.catalog import BY_IMPORT_NAME

# The stand-in's names are laid over such an installation. A package with patches of its own is mended by those.
OVERLAID_IMPORTS = tuple(
    name
    for name, package in BY_IMPORT_NAME.items()
    if package.needs_cuda and name in package.stand_in
    if not any(module.partition(".")[0] == name for module in package.patches)
)

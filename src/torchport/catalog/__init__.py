"""What torchport knows about each third-party package. Data only: the launcher and the linter import it too."""

from torchport.catalog import (
    attention,
    cuda_builds,
    hugging_face,
    kernel_languages,
    layers,
    libraries,
    nvidia_only,
    training,
    triton,
    vision,
)

PACKAGES = tuple(
    package
    for group in (
        attention,
        cuda_builds,
        hugging_face,
        kernel_languages,
        layers,
        libraries,
        nvidia_only,
        training,
        triton,
        vision,
    )
    for package in group.PACKAGES
)
BY_IMPORT_NAME = {name: package for package in PACKAGES for name in package.imports}
# When one of these is not installed, its import gets a stand-in, or an error with advice.
ANSWERED_IMPORTS = tuple(name for name, package in BY_IMPORT_NAME.items() if package.stand_in or package.advice)

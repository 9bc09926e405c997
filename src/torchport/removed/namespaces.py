"""`pkg_resources.declare_namespace`, which Lightning 1.x calls as it is imported."""

import importlib
import pkgutil


def declare_namespace(packageName: str) -> None:
    """Let the package's modules come from every folder of its name on the path."""
    parent = packageName.rpartition(".")[0]
    if parent:
        declare_namespace(parent)
    package = importlib.import_module(packageName)
    package.__path__ = pkgutil.extend_path(package.__path__, packageName)

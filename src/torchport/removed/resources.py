"""The functions of `pkg_resources` that read a package's data files."""

from __future__ import annotations

import importlib
import os
from typing import BinaryIO

from torchport.core.errors import not_portable


def resource_filename(package_or_requirement: str, resource_name: str) -> str:
    is_name = isinstance(package_or_requirement, str)
    file = getattr(importlib.import_module(package_or_requirement), "__file__", None) if is_name else None
    if file is None or not os.path.exists(file):
        raise not_portable(
            f"torchport's pkg_resources finds data only beside a module's file, and {package_or_requirement} has none",
            "Use importlib.resources, or install the real one: pip install 'setuptools<81'.",
        )
    folder = os.path.dirname(file)
    return os.path.join(folder, *resource_name.split("/")) if resource_name else folder


def resource_exists(package_or_requirement: str, resource_name: str) -> bool:
    return os.path.exists(resource_filename(package_or_requirement, resource_name))


def resource_isdir(package_or_requirement: str, resource_name: str) -> bool:
    return os.path.isdir(resource_filename(package_or_requirement, resource_name))


def resource_listdir(package_or_requirement: str, resource_name: str) -> list[str]:
    return os.listdir(resource_filename(package_or_requirement, resource_name))


def resource_stream(package_or_requirement: str, resource_name: str) -> BinaryIO:
    return open(resource_filename(package_or_requirement, resource_name), "rb")


def resource_string(package_or_requirement: str, resource_name: str) -> bytes:
    with resource_stream(package_or_requirement, resource_name) as file:
        return file.read()

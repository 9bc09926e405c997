"""Namespace packages as pkg_resources declared them."""

from projects import project  # noqa: F401

from torchport.removed.catalog import WITHOUT_TORCH


def test_a_declared_namespace_has_the_modules_of_every_folder(project):  # noqa: F811
    module, name = WITHOUT_TORCH.modules["pkg_resources"]["declare_namespace"].split(":")
    declaration = f"from torchport.removed{module} import {name}\n{name}(__name__)"
    project.write({"spread/__init__": declaration, "spread/far": "value = 2"}, installed=True)
    project.write({"spread/__init__": declaration, "spread/near": "value = 1"})
    assert project.run("from spread import near, far\nvalues = near.value, far.value").values == (1, 2)

"""The fields of a package's record."""

from collections.abc import Mapping
from typing import NamedTuple


class Package(NamedTuple):
    """Code is named by strings, so that none of it is imported before a program imports the package."""

    imports: tuple[str, ...]  # the names that programs import
    pypi: tuple[str, ...] = ()  # the names under which its makers publish it there
    tried: tuple[str, ...] = ()  # the releases of the real package that were run under torchport
    # It cannot be installed or imported without CUDA, so lint reports an import that has no fallback (TP016).
    needs_cuda: bool = False
    # Each module of its stand-in -> where its names come from: "module" for all of `__all__`, or "module:name".
    stand_in: Mapping[str, tuple[str, ...]] = {}
    # A "module:function" that is passed (module, name) for any name or submodule that `stand_in` does not list.
    other_names: str = ""
    # The next step for a name that the stand-in lacks. Without a stand-in, the import itself stops with this.
    advice: str = ""
    # One of its modules -> a "module:function" that is passed (runtime, that module) once it is imported.
    patches: Mapping[str, str] = {}  # when the program sees CUDA on another device
    patches_always: Mapping[str, str] = {}  # whenever torchport is on
    # Its modules that see the real device, with their submodules, because they have their own code for it.
    sees_real_device: tuple[str, ...] = ()

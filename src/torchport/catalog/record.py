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
    # Its stand-in is slower than a program's own fallback, and torch would take it for the real package.
    is_last_resort: bool = False
    # The next step for a name that the stand-in lacks. Without a stand-in, the import itself stops with this.
    advice: str = ""
    # One of its modules -> a "module:function" that is passed (runtime, that module) once it is imported.
    patches: Mapping[str, str] = {}  # when the program sees CUDA on another device
    patches_always: Mapping[str, str] = {}  # whenever torchport is on
    # Its modules that see the real device, with their submodules, because they have their own code for it.
    sees_real_device: tuple[str, ...] = ()
    # The stand-ins that its own probes and guards find, because it has no path without them.
    finds: tuple[str, ...] = ()

    # The rest is for `torchport install`. It leaves out a package that `needs_cuda`, and records its stand-in if it has
    # one. Any other package is installed, and its stand-in is used only where no release suits the machine.

    # Other names that mean it in requirements: its repository's, conda's, or a stranger's look-alike on PyPI.
    listed_as: tuple[str, ...] = ()
    # The requirements that its stand-in imports. They are installed in its place.
    stand_in_needs: tuple[str, ...] = ()
    # Names of the real package's requirements that projects import without listing. They too are installed for it.
    brings: tuple[str, ...] = ()
    # A pattern (fnmatch) for the names of its CUDA builds -> its makers' portable build, which is installed instead.
    cuda_builds: Mapping[str, str] = {}
    # What to do instead, if it has no stand-in and cannot be installed. The default is `advice`.
    alternative: str = ""
    # Its first release that works without CUDA, where older wheels are tagged as if they did.
    oldest_portable: str = ""
    # Its import fails unless its requirements are met as written, so its own pin is lifted instead of one of those.
    checks_requirements: bool = False
    # Its minor releases drop names that projects use, so an old project is held to the minor series of its time.
    breaks_in_minor_releases: bool = False
    # Its first release that does not load beside NumPy 1, where its metadata does not say so.
    needs_numpy_2_from: str = ""
    # A release -> a requirement that it has, and that its metadata omits.
    unstated_requirements: Mapping[str, str] = {}

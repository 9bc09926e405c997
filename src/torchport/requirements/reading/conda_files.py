"""conda's environment.yml, read as requirements for pip."""

import dataclasses
import re
from fnmatch import fnmatchcase
from pathlib import Path

import yaml
from packaging.requirements import InvalidRequirement
from packaging.utils import canonicalize_name

from torchport.catalog import conda
from torchport.core.errors import UsageError
from torchport.requirements import known
from torchport.requirements.decisions import Action, Decision
from torchport.requirements.reading.pip_files import read_pip_lines, without_comment
from torchport.requirements.reading.text import read_text
from torchport.requirements.wanted import Request, from_requirement

_BUILT_FOR_PYTHON = re.compile(r"py|\*")


def read_conda_file(request: Request, path: Path, origin: str) -> None:
    try:
        # Nodes, unlike values, know their lines, and do not turn 3.10 into 3.1.
        document = yaml.compose(read_text(path, origin), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    entries = _list_under(document, "dependencies")
    if entries is None:
        raise UsageError(f"{path} has no list of `dependencies`. Pass a conda environment or a requirements file.")
    start = len(request.wanted)
    for entry in entries:
        where = f"{path}:{entry.start_mark.line + 1}"
        if isinstance(entry, yaml.ScalarNode):
            read_conda_spec(request, entry.value, where)
            continue
        for_pip = _list_under(entry, "pip")
        if for_pip is None or not all(isinstance(line, yaml.ScalarNode) for line in for_pip):
            raise UsageError(f"{where}: expected a package, or `pip:` with a list of them. Correct it.")
        lines = ((f"{path}:{line.start_mark.line + 1}", without_comment(line.value).strip()) for line in for_pip)
        read_pip_lines(request, lines, (path.parent,))
    # With a version, the index confirms that it is the same project. Without one, only the user can.
    guessed = [each.name for each in request.wanted[start:] if each.from_elsewhere and not each.specifier]
    if guessed := [name for name in guessed if not known.record_of(name)]:
        reason = "conda's packages are taken from the package index under the same names."
        request.decisions.append(Decision(Action.NOTE, ", ".join(guessed), str(path), reason))


def read_conda_spec(request: Request, text: str, origin: str) -> None:
    name, version, build = _split(text, origin)
    if name == "pip" or not name:
        return
    if name == "python":
        reason = "torchport installs into the environment that holds it, with that environment's Python."
    elif build == "pypi_0" or name in conda.PYPI_NAMES or _is_python_package(name, build):
        renamed = name if build == "pypi_0" else conda.PYPI_NAMES.get(name, name)
        try:
            wanted = from_requirement(f"{renamed}{_specifier(version)}", origin)
        except InvalidRequirement:
            raise UsageError(f"{origin}: PyPI has no spelling for the version in {text!r}. Remove it.") from None
        request.wanted.append(dataclasses.replace(wanted, text=text, from_elsewhere=renamed == name))
        if renamed != name:
            request.decisions.append(
                Decision(Action.REPLACED, text, origin, "that is its name on PyPI.", wanted.line())
            )
        return
    elif re.search(r"cuda|cudnn|nccl|^lib(cu|npp|nv)", name):
        reason = "it is NVIDIA's own library, which only a CUDA build loads."
    else:
        reason = "it is not a Python package. If the program needs it, get it from Homebrew or the system's packages."
    request.decisions.append(Decision(Action.LEFT_OUT, text, origin, reason))


def _split(text: str, origin: str) -> tuple[str, str, str]:
    """The parts of `[channel::]name[version[=build]]`."""
    compact = re.sub(r"(?<=[<>=!~,|])\s+|\s+(?=[,|])", "", text.strip())
    named = re.fullmatch(r"(?:\S+::)?([\w.-]*)\s*(.*)", compact)
    rest = named[2] if named else "?"
    if in_brackets := re.fullmatch(r"(.*?)\[(.*)\]", rest):
        fields = dict(re.findall(r"""(\w+)=["']?((?<=["'])[^"']*|[^,]*)""", in_brackets[2]))
        rest = f"{fields.get('version', in_brackets[1]) or '*'} {fields.get('build', '')}".strip()
    # The build follows a space, or an = that is no part of an operator.
    version, *build = re.split(r"\s+|(?<=[\w*])=(?!=)", rest, maxsplit=1)
    if not named or not re.fullmatch(r"([<>=!~]*[\d*][\w.*+!]*[,|]?)*", version):
        raise UsageError(f"{origin}: {text!r} is not a conda package. Correct it.")
    return canonicalize_name(named[1]), version, "".join(build)


def _is_python_package(name: str, build: str) -> bool:
    if build and not _BUILT_FOR_PYTHON.search(build):
        return False
    is_listed = any(fnmatchcase(name, pattern) for pattern in conda.NOT_PYTHON)
    return name in conda.PYTHON_ALL_THE_SAME or not is_listed


def _specifier(version: str) -> str:
    """conda's `=1.2` is pip's `==1.2.*`. pip has no "or", so the last alternative is taken."""
    parts = []
    for operator, number in re.findall(r"([<>=!~]*)([^,]+)", version.rpartition("|")[2]):
        stem = number.rstrip(".*")
        is_prefix = (operator in ("", "=") or number != stem) and re.fullmatch(r"[\d.]+", stem)
        operator = "==" if operator in ("", "=") else operator
        if stem:
            parts.append(f"{operator}{stem}{'.*' if is_prefix and operator in ('==', '!=') else ''}")
    return ",".join(parts)


def _list_under(node: yaml.Node | None, key: str) -> list[yaml.Node] | None:
    for name, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if name.value == key and (isinstance(value, yaml.SequenceNode) or value.value == ""):
            return list(value.value)
    return None

"""List the names and arguments that torch, torchvision and numpy have in one environment and lack in another.

    python tools/removed_names.py OLD_PYTHON NEW_PYTHON [--private]

Each line is a candidate for a record in src/torchport/removed. A line that starts with + has a record already.
"""

import importlib
import inspect
import json
import pkgutil
import re
import subprocess
import sys
import warnings

PACKAGES = ("torch", "torchvision", "numpy")
# Importing these runs programs or needs other packages, and programs do not use them.
SKIPPED = re.compile(r"\.(tests?|testing\._\w+|__main__|setup|conftest|f2py|distutils|_pyinstaller|examples?|onnx)\b")


def modules_of(name):
    try:
        module = importlib.import_module(name)
    except Exception:
        return
    yield name, module
    for found in pkgutil.iter_modules(vars(module).get("__path__", []), f"{name}."):
        if not SKIPPED.search(found.name):
            yield from modules_of(found.name)


def arguments_of(value):
    try:
        return list(inspect.signature(value).parameters)
    except Exception:
        return None


def describe_old():
    """Each module's names, and its classes' members, with their arguments."""
    found = {}
    for package in PACKAGES:
        for name, module in modules_of(package):
            found[name] = names = {}
            for attribute in {*dir(module), *vars(module).get("__deprecated_attrs__", ())}:
                value = getattr(module, attribute, None)
                names[attribute] = arguments_of(value)
                if inspect.isclass(value) and (value.__module__ == name or name == package):
                    for member in vars(value):
                        names[f"{attribute}.{member}"] = arguments_of(getattr(value, member, None))
    return found


def only_raises(value):
    code = value.__code__ if inspect.isfunction(value) else None
    return code is not None and code.co_names == ("RuntimeError",) and "removed" in str(code.co_consts)


def compare(old):
    for name, names in sorted(old.items()):
        try:
            module = importlib.import_module(name)
        except Exception:
            yield name, "module"
            continue
        for path, before in sorted(names.items()):
            owner, _, member = path.rpartition(".")
            if member.startswith("__") or (owner and not hasattr(module, owner)):
                continue
            try:
                value = getattr(getattr(module, owner) if owner else module, member)
            except Exception:
                yield f"{name}.{path}", "name"
                continue
            now = arguments_of(value)
            if only_raises(value):
                yield f"{name}.{path}", "only raises"
            elif before and now is not None and (gone := [each for each in before if each not in now]):
                yield f"{name}.{path}", f"arguments {' '.join(gone)}"


def ask(python, step, text=""):
    done = subprocess.run([python, __file__, step], input=text, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout.splitlines()[-1]  # some modules print when they are imported


def recorded_names():
    from torchport.removed import catalog, linalg

    names = {f"torch.{function.__name__}" for function in linalg.FUNCTIONS}
    for each in (catalog.WITH_TORCH, catalog.WITHOUT_TORCH):
        names.update(each.modules)
        names.update(f"{owner.replace(':', '.')}.{name}" for owner, sources in each.names.items() for name in sources)
    return names


def main(arguments):
    warnings.simplefilter("ignore")
    if arguments == ["--describe"]:
        print(json.dumps(describe_old()))
    elif arguments == ["--compare"]:
        print(json.dumps(list(compare(json.load(sys.stdin)))))
    elif len(arguments) >= 2:
        recorded = recorded_names()
        for name, change in json.loads(ask(arguments[1], "--compare", ask(arguments[0], "--describe"))):
            if name in recorded or "._" not in name or "--private" in arguments:
                print("+" if name in recorded else " ", name, change)
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Users' pickles name the stand-in classes by the modules of the first release, which therefore stay importable."""

import sys


def pickle_classes_as(module: str, stored_as: str) -> None:
    """Old and new files then agree, also on the names that `torch.serialization.add_safe_globals` allows."""
    sys.modules[stored_as] = sys.modules[module]
    for value in vars(sys.modules[module]).values():
        if isinstance(value, type) and value.__module__ == module:
            value.__module__ = stored_as

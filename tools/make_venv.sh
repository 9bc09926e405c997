#!/bin/sh
# Usage: make_venv.sh PYTHON FOLDER. Makes a virtual environment, unless FOLDER holds a usable one.
set -eu
python=$1 folder=$2

version_of() { "$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null; }
is_supported() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; }
has_package() { "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))"; }

# One without torch may be left from an attempt with a Python that torch has no build for.
existing=$folder/bin/python
if is_supported "$existing"; then
  if has_package "$existing" torch || ! is_supported "$python" || [ "$(version_of "$existing")" = "$(version_of "$python")" ]; then
    has_package "$existing" pip || "$existing" -m ensurepip >/dev/null
    exit 0
  fi
fi

if ! is_supported "$python"; then
  if found=$(version_of "$python"); then found="is Python $found"; else found="does not run"; fi
  echo "torchport needs Python 3.10 or later, and the newest torch needs 3.11, but $python $found." >&2
  echo "Install one (on a Mac: brew install python@3.13), then run make again with PYTHON=python3.13." >&2
  exit 2
fi
if [ -f "$folder/pyvenv.cfg" ]; then
  echo "Replacing $folder, which was made with another Python." >&2
  "$python" -m venv --clear "$folder"
else
  "$python" -m venv "$folder"
fi

"""Telling whether a clone's Triton code is still what its stand-in was written for."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

# Git's ids, cut to ten digits, of every version of mamba_ssm/ops/triton/*.py in state-spaces/mamba up to 2.3.2.post1.
# `git log --all -m --raw --no-abbrev -- mamba_ssm/ops/triton` lists them in its fourth column.
PUBLISHED = frozenset(
    """
    04871814ae 0c23f327a9 1305cfb49d 193552a0f6 1babca4c72 200b415a20 20f619f233 2f304d4344 3e61f298da 4333e6a748
    45d9e57cc2 48fd4f063e 4a0c2abe42 50838d0557 5541655c66 58a6e04a9c 58d806b2c3 633c66e82b 63863b8236 6ac41179b9
    6fcf50e178 7279eda98e 75428a64ac 77d207152c 79e5f7713c 79fa2cc672 8df9d042a3 9590780614 9ded3b6654 9fa3a93461
    ab5ca33325 ab93ec083e ad3d5f5ad9 aefac53dc7 af8db0d080 af95537b91 b640ea6bec ba33ce1e52 bb49c9a960 bbf4ecf843
    bc78de90ec be82d1635f bf699f0bae c4971c5f5a c85f5616ab ce9fbc7139 d425bc7287 d45689e201 d6aa53c967 de4b2f4815
    de68b46189 df218a7391 df946fa19d e69de29bb2 ea24285db2 fa5b813a29 fa95de73f1
    """.split()  # noqa: SIM905
)
_SIBLING = re.compile(rb"^from (?:mamba_ssm\.ops\.triton)?\.(\w+) import", re.MULTILINE)


def edited_files(module: Path) -> list[str]:
    """Of this file and those that it imports from its folder, the ones that are no published version."""
    paths, edited = [module], []
    for path in paths:
        if path.is_file():
            text = path.read_bytes().replace(b"\r\n", b"\n")
            paths += sorted({path.with_name(f"{name.decode()}.py") for name in _SIBLING.findall(text)} - {*paths})
            if _git_id(text) not in PUBLISHED:
                edited.append(path.name)
    return edited


def _git_id(text: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(text) + text, usedforsecurity=False).hexdigest()[:10]

"""Ops without an mps kernel raise NotImplementedError. mps_table.py says which, for each release."""

import ast
import re
from collections.abc import Iterator

from torchport.lint.config import Config
from torchport.lint.guards import works_round_mps
from torchport.lint.in_tests import is_a_test_on_the_cpu
from torchport.lint.module import Module
from torchport.lint.mps_table import LACKING, RELEASES
from torchport.lint.off_mps import is_off_mps
from torchport.lint.rule import Site, rule
from torchport.lint.values import argument, is_on_host, is_tensor, method, receiver

_CALLS = re.compile(rf"\.(?:{'|'.join(sorted({name.rpartition('.')[2] for name in LACKING}))})\(")


def lacks(release: str, name: str) -> bool:
    return release in LACKING.get(name, "").split()


@rule("TP014", "op-missing-on-mps", (_CALLS,), ast.Call, may_apply=lambda text: "torch" in text)
def check(module: Module, call: ast.Call, config: Config) -> Iterator[Site]:
    """An op that mps lacks in the chosen torch release."""
    name, operands = module.callee(call), call.args[:1]
    if not name and method(call) and is_tensor(module, receiver(call)):
        name, operands = f"torch.Tensor.{method(call)}", [receiver(call)]
    if not lacks(config.release, name) or _is_global_average(name, call) or works_round_mps(module, call):
        return
    is_on_the_cpu = any(is_on_host(module, node) for node in (call, *operands)) or is_a_test_on_the_cpu(module, call)
    if not (is_on_the_cpu or is_off_mps(module, call)):
        later = (release for release in RELEASES[RELEASES.index(config.release) :] if not lacks(release, name))
        upgrade = f", or require torch {release}" if (release := next(later, None)) else ""
        yield Site(call, f"mps lacks `{name}` in torch {config.release}. Run it on the CPU there{upgrade}.")


def _is_global_average(name: str, call: ast.Call) -> bool:
    """Pooling to one cell is computed as a mean."""
    if not name.lower().replace("_", "").endswith("adaptiveavgpool3d"):
        return False
    size = argument(call, int("functional" in name), "output_size")
    return all(getattr(part, "value", None) == 1 for part in getattr(size, "elts", [size]))

"""A step that every GPU needs is taken only on CUDA. On mps nothing raises, and the times or the draws are wrong."""

import ast
import re
from collections.abc import Iterator

from torchport.lint.checks import Kind
from torchport.lint.guards import Guard, guards_of, works_round_mps
from torchport.lint.module import Module
from torchport.lint.rule import Site, rule
from torchport.lint.values import method, receiver

_STEPS = re.compile(r"torch\.cuda\.(synchronize|(get_rng_state|manual_seed)(_all)?)")
_SEEDS_EVERY_DEVICE = re.compile(r"manual_seed(?<!cuda\.manual_seed)|seed_everything|set_(random_)?seed\(.*\)(?!:| ->)")
_CLOCK = re.compile(r"\b(time|perf_counter|monotonic|default_timer|timer|datetime\.now)(_ns)?\(\)")
_ANY_DEVICE = re.compile(r"torch\.accelerator|get_device_module")
_MAX_HELPER_STATEMENTS = 2  # a docstring and the check


@rule("TP024", "step-only-on-cuda", ("synchronize", "get_rng_state", "manual_seed"), ast.Call)
def check(module: Module, call: ast.Call, _config: object) -> Iterator[Site]:
    """Only CUDA is waited for before a clock is read, is seeded, or has its random state saved."""
    name = module.callee(call).replace(".random.", ".")
    if method(call) == "synchronize" and module.callee(receiver(call)) == "torch.cuda.current_stream":
        name = "torch.cuda.synchronize"
    if not _STEPS.fullmatch(name) or ("seed" in name and module.mentions(_SEEDS_EVERY_DEVICE)):
        return
    guards = guards_of(module, call)
    if not guards or guards[0].has(Kind.SPECIAL) or works_round_mps(module, call):
        return
    around = module.code(module.scope(call))
    if _ANY_DEVICE.search(around) or "mps." in module.code(guards[0].owner):
        return
    if "seed" in name:
        yield Site(call, "Only CUDA is seeded. `torch.manual_seed()` seeds every device.", is_the_check=True)
        return
    if name != "torch.cuda.synchronize":
        if _only_outside(module, re.compile(r"(?<!cuda)(?<!cuda\.random)\.get_rng_state\("), around, guards[0]):
            message = "Only CUDA's random state is saved, so draws on mps are not repeated."
            yield Site(call, f"{message} Save `torch.mps.get_rng_state()` there.", is_the_check=True)
        return
    is_helper = len(module.scope(call).body) <= _MAX_HELPER_STATEMENTS
    if _only_outside(module, _clock(module), module.text if is_helper else around, guards[0]):
        message = "This waits only for CUDA, so on mps the clock is read before the work is done."
        yield Site(call, f"{message} Call `torch.mps.synchronize()` there.", is_the_check=True)


def _clock(module: Module) -> re.Pattern[str]:
    renamed = [name for name, target in module.aliases.items() if _CLOCK.search(f"{target}()") and "." in target]
    return re.compile("|".join([_CLOCK.pattern, *(rf"\b{name}\(\)" for name in renamed)]))


def _only_outside(module: Module, pattern: re.Pattern[str], around: str, guard: Guard) -> bool:
    """Other devices reach the code that `pattern` finds."""
    return bool(pattern.search(around)) and not any(pattern.search(module.code(part)) for part in guard.region)

"""`torchport fix`."""

import os
from dataclasses import replace
from functools import partial

from torchport.cli.parser import Parser
from torchport.core.messages import say
from torchport.lint.engine import Finding
from torchport.lint.fixing.options import load_options
from torchport.lint.fixing.output import patch, write
from torchport.lint.fixing.plan import Plan, plan
from torchport.lint.fixing.policy import Policy
from torchport.lint.formats import as_text, printable
from torchport.lint.terminal import count, parse_with_paths, say_skipped, write_out


def _parser() -> Parser:
    parser = Parser("fix", "Rewrite code that only works on CUDA in portable PyTorch.")
    parser.add_argument("--diff", action="store_true", help="print a patch and change no file")
    parser.add_argument("--check", action="store_true", default=None, help="change no file, and exit 1 if one would")
    parser.add_argument("--select", metavar="CODES", action="append", help="fix only these rules, such as TP001,TP008")
    parser.add_argument(
        "--test", metavar="COMMAND", help="run this on a (simulated) Mac, and keep the fixes with which it passes"
    )
    parser.add_argument(
        "--unsafe",
        action="store_true",
        help="move programs from the CPU to mps without a test, and turn flags such as with_cuda into a `device`",
    )
    return parser


def main(argv: list[str]) -> int:
    given = parse_with_paths(_parser(), argv)
    options = load_options(check=given.check, select=given.select, test=given.test)
    policy, planner = Policy(given.unsafe, options.select), partial(plan, given.paths, to_write=not given.diff)
    if options.test is None:
        chosen = planner(policy)
    else:
        from torchport.lint.fixing.trial.search import NeverPasses, tested_plan

        try:
            chosen = tested_plan(planner, policy, options.test, _test_environment())
        except NeverPasses as failures:
            say(printable(f"nothing is changed, because the test never passes. {failures}."))
            return 1
    changes, outcome = chosen.changes, chosen.outcome

    hint = ""
    if not policy.unsafe and options.test is None and _may_be_unsafe(chosen):
        bolder = planner(replace(policy, unsafe=True))
        hint, outcome.findings = _unsafe_hint(chosen, bolder), _without_idle_advice(chosen, bolder)
    if given.diff:
        write_out(b"".join(map(patch, changes)))
    elif options.check:
        write_out("".join(printable(f"would change {change.path}") + "\n" for change in changes))
    written = changes if given.diff or options.check else write(changes, outcome.skipped)
    if not (given.diff or options.check):
        write_out(as_text(outcome))
    say_skipped(outcome)
    added = [change.path for change in written if change.before is None]
    changed, add = ("would change", "add") if given.diff or options.check else ("changed", "added")
    done = f"{changed} {count(len(written) - len(added), 'file')} of {outcome.files}"
    done += f", and {add} {', '.join(added)}" * bool(added)
    say(printable(f"{done}; {count(len(outcome.findings), 'finding')} left.{hint}"))
    return int(bool(outcome.skipped or (options.check and changes)))


def _test_environment() -> dict[str, str]:
    from torchport.launch.environment import add_hook
    from torchport.lint.fixing.trial.command import HOOKS
    from torchport.sim import environment as simulation

    environment = dict(os.environ)
    if not simulation.is_real_mac():
        simulation.enter(environment)
    for hook in HOOKS:
        add_hook(environment, hook)
    return environment


def _may_be_unsafe(safe: Plan) -> bool:
    return any(finding.code == "TP003" or "--unsafe" in finding.message for finding in safe.outcome.findings)


def _unsafe_hint(safe: Plan, unsafe: Plan) -> str:
    more = len(safe.outcome.findings) - len(unsafe.outcome.findings)
    return f" --unsafe would fix {more} more, but may break a program that works." if more > 0 else ""


def _without_idle_advice(safe: Plan, unsafe: Plan) -> list[Finding]:
    """Where --unsafe would do nothing more to a file, its findings give the reason that would remain."""
    contents = [{(change.path, change.after) for change in each.changes} for each in (safe, unsafe)]
    helped = {path for path, _ in contents[0] ^ contents[1]}
    same = {finding[:4]: finding for finding in unsafe.outcome.findings if finding.file not in helped}
    return [
        same.get(finding[:4], finding) if "--unsafe" in finding.message else finding
        for finding in safe.outcome.findings
    ]

"""The steps of `torchport install`: plan, report, install, remember."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from torchport.core import provided
from torchport.core.errors import UsageError
from torchport.core.messages import say
from torchport.requirements.decisions import Action, Decision, conceal, in_order, redact
from torchport.requirements.index import Index
from torchport.requirements.installer import Installer, Uv, find_installer, option_line
from torchport.requirements.installing import Installation
from torchport.requirements.machine import Machine, has_nvidia_gpu, machine_for
from torchport.requirements.planning.overruled import overruled
from torchport.requirements.planning.plan import Plan, plan_as_written, plan_without_cuda, without_cuda_indexes
from torchport.requirements.planning.survey import Survey
from torchport.requirements.sources.builder import Builder
from torchport.requirements.sources.reader import MetadataReader
from torchport.requirements.wanted import COMMAND_LINE, Request, Wanted


def install(request: Request, platform: str | None, dry_run: bool) -> int:
    """Returns the exit status."""
    try:
        return _install(request, platform, dry_run)
    except UsageError as error:
        raise UsageError(conceal(str(error), request.variables)) from None


def _install(request: Request, platform: str | None, dry_run: bool) -> int:
    machine = machine_for(platform)
    if not machine.is_this_one and not dry_run:
        raise UsageError(f"--platform {platform} plans for another system, so it cannot install. Add --dry-run.")
    provided.remembered()  # a damaged record should stop the command before its work, not after
    with tempfile.TemporaryDirectory(prefix="torchport-install-") as folder:
        scratch = Path(folder).resolve()
        installer = find_installer(scratch)
        request.options[:0] = installer.project_settings()
        options, _ = without_cuda_indexes(request.options)
        index = Index([*installer.settings(), *options], machine, first_index_wins=isinstance(installer, Uv))
        builder = Builder(installer, options, scratch, dry_run)
        reader = MetadataReader(index, machine, builder, scratch)
        with contextlib.closing(index.session):
            plan = _plan(request, machine, index, reader, as_written=platform is None and has_nvidia_gpu())
            for decision in in_order(plan.decisions):
                say(conceal(str(decision), request.variables))
            # A project's list may do without one package. Whoever names it on the command line cannot.
            has_failure = plan.has_failure or any(
                each.action is Action.CANNOT_WORK and each.origin == COMMAND_LINE for each in plan.decisions
            )
            if dry_run:
                print("".join(f"{conceal(line, request.variables)}\n" for line in _lines(plan)), end="")
                return int(has_failure)
            left = Installation(plan, installer, builder, reader).run()
    if plan.stand_ins:
        path = provided.remember(plan.stand_ins)
        say(f"`torchport run` will supply {', '.join(sorted(set(plan.stand_ins)))} in this environment (see {path}).")
    for line in _conclusion(plan, left, installer):
        say(redact(conceal(line, request.variables)))
    return int(left is not None or has_failure)


def _plan(request: Request, machine: Machine, index: Index, reader: MetadataReader, as_written: bool) -> Plan:
    if as_written:
        say(
            "this machine has an NVIDIA GPU, so the requirements stay as they are. `--platform linux` plans without it."
        )
        return plan_as_written(request, machine)
    say(f"planning for {machine}, without CUDA")
    survey = Survey(index, machine, reader)
    # `disable=None` draws the bar only on a terminal.
    with tqdm(desc="torchport install", unit=" packages", leave=False, disable=None) as bar:
        plan = plan_without_cuda(request, machine, survey, lambda done: bar.update(done - bar.n))
    plan.decisions += overruled(survey.latest, {step.wanted.name for step in plan.separate})
    for place, problem in index.unreachable.items():
        plan.decisions.append(Decision(Action.NOTE, place, "an index", f"it could not be read ({problem})."))
    return plan


def _lines(plan: Plan) -> Iterator[str]:
    """The plan as a requirements file. Such a file cannot say "without dependencies", so those lines are comments."""
    yield from map(option_line, plan.options)
    yield from (wanted.line() for wanted in plan.requirements)
    yield from (f"# then, with --no-deps: {step.wanted.line()}" for step in plan.separate)


def _conclusion(plan: Plan, left: list[Wanted] | None, installer: Installer) -> Iterator[str]:
    if impossible := [each.subject for each in in_order(plan.decisions) if each.action is Action.CANNOT_WORK]:
        yield f"not installed, for the reasons above: {', '.join(dict.fromkeys(impossible))}"
    if left is None:
        yield "installed the rest." if impossible else "installed. Start the program with `torchport run`."
        return
    listed = "".join(f"\n  {wanted.line()} ({wanted.origin})" for wanted in left) or " only their dependencies"
    yield f"the installation failed, as {installer.name} or the build says above. Still to install:{listed}"
    yield "Correct that, and repeat the command. To work on the list itself, `--dry-run` prints it."

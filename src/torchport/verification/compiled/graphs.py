"""Putting a check in front of each graph that torch.compile builds for the device, whatever its backend."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch
from torch.fx import GraphModule

from torchport.compat.patching import Function, wrap
from torchport.compat.private_modules import DYNAMO_GRAPHS, DYNAMO_UTILS
from torchport.compat.private_names import _current_graph_task_id, _get_current_dispatch_mode_stack, current, place
from torchport.compat.schemas import tensors_in
from torchport.core.errors import MissingInternalError
from torchport.core.events import Events
from torchport.core.imports import on_import
from torchport.core.ledger import Ledger
from torchport.verification.checking.reference import UncheckableError
from torchport.verification.checking.verdicts import Problem, Verdict
from torchport.verification.compiled import captured
from torchport.verification.compiled.captured import Graph
from torchport.verification.compiled.graph_check import GraphCheck
from torchport.verification.explaining.progress import plain_finding
from torchport.verification.inspector import CAPTURING, Inspector, is_capturing, reason_for
from torchport.verification.sampling.sampled_checks import SampledChecks
from torchport.verification.sampling.turns import SMALL_CHECKS
from torchport.verification.watching.mode import Mode, has_other_modes

NAME = "torch.compile"
CURE = "the graph, op by op"
MAX_SOURCE = 20_000  # characters of a graph's code in a finding
_WATCHING: list[Graphs] = []  # a graph outlives the verification that it was compiled under, and serves the next


class Graphs:
    seen = 0  # graphs that were built under any verification

    def __init__(self, mode: Mode, inspector: Inspector, sampled: SampledChecks | None, events: Events) -> None:
        self._mode, self._inspector, self._sampled, self._events = mode, inspector, sampled, events

    def install(self, ledger: Ledger) -> None:
        built = current("counters")["stats"].get("unique_graphs", 0) if DYNAMO_UTILS in sys.modules else 0
        if built > Graphs.seen:
            self._inspector.coverage.add_blind_spot("graphs that torch.compile built before verification began")
        ledger.insert(_WATCHING, 0, self)

        def cover(_: ModuleType) -> None:
            try:
                wrap(ledger, *place("OutputGraph.call_user_compiler"), self._covering)
            except MissingInternalError as error:
                self._inspector.coverage.add_blind_spot(f"kernels that torch.compile generated: {error}")

        on_import(ledger, DYNAMO_GRAPHS, cover)

    def _covering(self, compile_graph: Function) -> Function:
        def compile_and_cover(output: Any, module: GraphModule, *args: Any, **kwargs: Any) -> Any:
            Graphs.seen += _WATCHING[:1] == [self]
            device = captured.device_of(module)
            if device is None or output.export or _WATCHING[:1] != [self]:
                return compile_graph(output, module, *args, **kwargs)
            try:
                original, source = captured.copy_of(module), captured.source_of(module)
            except Exception as error:
                self._inspector.coverage.add_blind_spot(f"a graph that torch.compile built: {reason_for(error)}")
                return compile_graph(output, module, *args, **kwargs)
            compiled = compile_graph(output, module, *args, **kwargs)
            if getattr(compiled, "__self__", compiled) is module and captured.source_of(module) == source:
                return compiled  # the backend left it to run op by op
            graph = Graph(original, compiled, output.compiler_fn, device)
            return lambda *inputs: _WATCHING[0].call(graph, inputs) if _WATCHING else compiled(*inputs)

        return compile_and_cover

    def call(self, graph: Graph, args: tuple[Any, ...]) -> Any:
        if graph.is_wrong and self._inspector.healer:
            self._events.substitution(NAME, f"cure: {CURE}", "slower", "cure").hit()
            return graph.eager(*args)
        graph.calls += 1
        sampled, coverage = self._sampled, self._inspector.coverage
        if sampled is not None and not sampled.windows.is_open and graph.calls > SMALL_CHECKS:
            return graph.compiled(*args)
        coverage.note_device(graph.device.type)
        if reason := _obstacle(graph, args):
            coverage.add_unchecked(NAME, reason)
            if sampled is not None:
                sampled.windows.saw_call()
            return graph.compiled(*args)
        self._inspector.settle()
        if sampled is None:
            return self._check(graph, args)[0]
        return sampled.run_graph(graph, args, lambda: self._check(graph, args), lambda: graph.compiled(*args))

    def _check(self, graph: Graph, args: tuple[Any, ...]) -> tuple[Any, str | None]:
        """Returns the call's result, and the reason if it could not be checked."""
        inspector, verdict, reasons = self._inspector, Verdict(0.0), list[str]()
        with _guarding(reasons):
            check = GraphCheck(graph, args)
            self._run_eagerly(check)
            if check.can_repeat and (check.has_backward or inspector.healer):
                verdict = self._confirmed(check, check.judge_beside())
        if verdict.problem and inspector.healer:
            self._report(graph, args, verdict.problem, healed=True)
            result = self.call(graph, args)
        elif reasons or verdict.problem:
            result = graph.compiled(*args)
        else:
            with check.noting_draws():
                result = graph.compiled(*args)
            with _guarding(reasons):
                own = self._confirmed(check, check.judge_call(result, args))
                verdict = own if own.problem or own.ratio > verdict.ratio else verdict
                if not verdict.problem:
                    check.require_evidence()
        if reasons:
            inspector.coverage.add_unchecked(NAME, reasons[0])
            return result, reasons[0]
        if verdict.problem and not (inspector.healer and graph.is_wrong):
            self._report(graph, args, verdict.problem, healed=False)
        for reason in check.left_out:
            inspector.coverage.add_blind_spot(f"some results of a graph that torch.compile built: {reason}")
        inspector.count_check(NAME, verdict.ratio, check.is_in_part)
        return result, None

    def _run_eagerly(self, check: GraphCheck) -> None:
        wrong_before, was_on = self._inspector.wrong_calls, self._mode in _get_current_dispatch_mode_stack()
        self._mode.put_on()
        try:
            check.run_eagerly()
        finally:
            if not was_on:
                self._mode.take_off()
        if self._inspector.wrong_calls > wrong_before:
            raise UncheckableError("an op of its eager form is wrong")

    def _confirmed(self, check: GraphCheck, verdict: Verdict) -> Verdict:
        """Before the compiler is blamed, every op of the eager run must have been checked."""
        if verdict.problem and self._sampled is not None:
            with self._sampled.checking_all():
                self._run_eagerly(check)
        return verdict

    def _report(self, graph: Graph, args: tuple[Any, ...], problem: Problem, healed: bool) -> None:
        graph.is_wrong, findings, site = True, self._inspector.findings, self._inspector.sites.here()
        if findings.count_again(NAME, site, problem):
            return
        code = captured.source_of(graph.module)[:MAX_SOURCE]
        described = [f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in tensors_in(args)]
        finding = plain_finding(
            NAME,
            site._replace(stage="backward") if problem.message.startswith("the gradient") else site,
            graph.device,
            problem,
            arguments=described[:12],
            trigger=f"only when compiled by {graph.backend}: its ops are right one by one",
            reproducer=f"# The graph that {graph.backend} was given. Its arguments and results count from 0.\n{code}\n",
        )
        if self._inspector.healer:
            finding.update(healed=healed, cure=CURE if healed else None)
        findings.keep(finding)


def _obstacle(graph: Graph, args: tuple[Any, ...]) -> str | None:
    if is_capturing(graph.device):
        return CAPTURING
    if _current_graph_task_id() != -1:
        return "it was called inside a backward pass"
    if has_other_modes():
        return "another dispatch mode would see it run twice"
    if any(torch.func.debug_unwrap(each) is not each for each in tensors_in(args)):
        return "it was called inside a torch.func transform"
    return None


@contextlib.contextmanager
def _guarding(reasons: list[str]) -> Iterator[None]:
    """A failure of ours costs the check, never the program."""
    try:
        yield
    except Exception as error:
        reasons.append(reason_for(error))

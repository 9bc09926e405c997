"""One checked call of a compiled graph."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch

from torchport.compat.private_names import _DisableTorchDispatch
from torchport.verification.checking.reference import UncheckableError
from torchport.verification.checking.verdicts import Verdict, unravel
from torchport.verification.compiled.agreement import Expectation
from torchport.verification.compiled.captured import Graph
from torchport.verification.compiled.observing import RANDOM, Draws, Observer
from torchport.verification.compiled.rounding import Rounder
from torchport.verification.compiled.side_runs import Items, SideRuns
from torchport.verification.watching.mode import without_modes

# Rounded runs are made only until they explain a difference. A rare flip at a threshold takes many.
MAX_ROUNDED_RUNS, LEAST_ROUNDED_RUNS = 32, 8
MAX_ROUNDED_SECONDS = 20.0


class GraphCheck:
    def __init__(self, graph: Graph, args: tuple[Any, ...]) -> None:
        self._graph, self._runs = graph, SideRuns(args, graph.device, lambda: graph.may_draw)
        self.left_out: dict[str, None] = {}  # why some results were not judged
        self.has_backward = self._runs.has_backward
        # A replay overwrites the results of the one before, which the program may still need.
        self.can_repeat = not graph.may_replay
        if self.has_backward and not self.can_repeat:
            self._without_backward("its backward pass may be a CUDA graph")
        self._eager, self._compiled = Observer(graph), Draws()
        self._expected: list[Expectation] = []
        self._rounded_runs, self._overflows = 0, False
        self._agreed: set[str] = set()

    def _without_backward(self, reason: str) -> None:
        self.has_backward, self.left_out[reason] = False, None

    def run_eagerly(self) -> None:
        """The ops of this run are seen, and so checked, like the program's own."""
        self._eager = Observer(self._graph)
        with self._graph.keeping_attributes(), self._eager.mode.seeing():
            try:
                items = self._runs.run(self._graph.eager, self.has_backward, doubt_of=self._eager.doubt_of)
            except RuntimeError:
                if not self.has_backward:
                    raise
                self._without_backward("its backward pass fails in eager code")
                self._eager.draws.clear()
                items = self._runs.run(self._graph.eager, False, doubt_of=self._eager.doubt_of)
        with _DisableTorchDispatch():
            self._expected = [Expectation(label, item) for label, item in items.items()]

    @contextlib.contextmanager
    def noting_draws(self) -> Iterator[None]:
        """Inductor may reorder draws. Any other backend that calls the same random ops gets the same numbers."""
        self._compiled, is_comparable = Draws(), self._eager.draws and not self._graph.may_reorder
        with self._compiled.mode.seeing() if is_comparable else contextlib.nullcontext():
            yield

    def judge_beside(self) -> Verdict:
        """Run the compiled graph on copies. Only this can try its backward pass."""
        try:
            with self._graph.keeping_attributes(), without_modes(), self.noting_draws():
                items = self._runs.run(self._graph.compiled, self.has_backward)
        except RuntimeError:
            if not self.has_backward:
                raise
            self._without_backward("its backward pass could not be run on copies")
            return Verdict(0.0)
        return self._judge(items, with_gradients=self.has_backward)

    def judge_call(self, result: Any, args: tuple[Any, ...]) -> Verdict:
        """The program's own call."""
        return self._judge(self._runs.items(result, args, lambda _: None), with_gradients=False)

    @property
    def is_in_part(self) -> bool:
        return bool(self.left_out) or any(each.item.is_sample for each in self._expected)

    def require_evidence(self) -> None:
        if self.left_out and not any(label.startswith("result") for label in self._agreed):
            raise UncheckableError(next(reversed(self.left_out)))

    def _judge(self, items: Items, with_gradients: bool) -> Verdict:
        waiting = [each for each in self._expected if with_gradients or "gradient" not in each.label]
        worst, deadline = 0.0, time.monotonic() + MAX_ROUNDED_SECONDS
        while True:
            with _DisableTorchDispatch():
                verdicts = [(each, each.judge(items.get(each.label))) for each in waiting]
                for each in (each for each, verdict in verdicts if not verdict.problem):
                    if each.is_blind_to(items[each.label]):
                        self.left_out["eager code gives NaN in it, or would with other rounding"] = None
                    else:
                        self._agreed.add(each.label)
            worst = max([worst, *(verdict.ratio for _, verdict in verdicts if not verdict.problem)])
            verdicts = [(each, verdict) for each, verdict in verdicts if verdict.problem and not self._excuse(each)]
            if not (waiting := [each for each, _ in verdicts]):
                return Verdict(worst)
            is_late = self._rounded_runs >= LEAST_ROUNDED_RUNS and time.monotonic() > deadline
            if is_late or self._rounded_runs >= MAX_ROUNDED_RUNS:
                return self._located(*verdicts[0])
            self._run_rounded()

    def _excuse(self, expected: Expectation) -> bool:
        doubt = expected.item.doubt or ("eager code overflows float16 in it" if self._overflows else None)
        draws = self._compiled.draws
        if doubt == RANDOM and draws and draws == self._eager.draws:
            doubt = None
        if doubt:
            self.left_out[doubt] = None
        return doubt is not None

    def _run_rounded(self) -> None:
        rounder = Rounder(self._runs.noise, self._rounded_runs)
        with self._graph.keeping_attributes(), without_modes(), rounder.mode.seeing():
            items = self._runs.run(self._graph.eager, self.has_backward, prepare=rounder.move)
        self._rounded_runs, self._overflows = self._rounded_runs + 1, self._overflows or rounder.overflows
        with _DisableTorchDispatch():
            for each in self._expected:
                if self.has_backward or "gradient" not in each.label:
                    each.learn(items.get(each.label))

    def _located(self, expected: Expectation, verdict: Verdict) -> Verdict:
        assert verdict.problem is not None
        if verdict.problem.element is None:
            return verdict
        position = self._runs.position(expected.item, verdict.problem.element[0])
        return verdict._replace(
            problem=verdict.problem._replace(element=unravel(position, torch.Size(expected.item.shape)))
        )

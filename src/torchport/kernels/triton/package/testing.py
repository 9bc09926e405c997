"""The rest of `triton.testing`: tables and plots of timings, and a comparison."""

from __future__ import annotations

import csv
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

__all__ = ["Benchmark", "Mark", "assert_close", "perf_report"]

Table = list[list[Any]]  # its first row names the columns


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """A tolerance may be a function of the dtype."""
    first, second = (torch.as_tensor(each).detach().cpu() for each in (x, y))
    atol, rtol = (each(first.dtype) if callable(each) else each for each in (atol, rtol))
    torch.testing.assert_close(
        *torch.broadcast_tensors(first.double(), second.double()),
        atol=1e-2 if atol is None else atol,
        rtol=rtol or 0.0,
        equal_nan=True,
        msg=lambda text: f"{err_msg} {text}".strip(),
    )


@dataclasses.dataclass
class Benchmark:
    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


@dataclasses.dataclass
class Mark:
    fn: Callable[..., Any]
    benchmarks: Benchmark | Sequence[Benchmark]

    def run(
        self,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        diff_col: bool = False,
        save_precision: int = 6,
        **kwargs: Any,
    ) -> Any:
        """Only plots need matplotlib, and only `return_df` needs pandas."""
        tables = []
        for benchmark in [self.benchmarks] if isinstance(self.benchmarks, Benchmark) else self.benchmarks:
            tables.append(table := self._measure(benchmark, kwargs))
            texts = [[f"{v:.{save_precision}f}" if isinstance(v, float) else str(v) for v in row] for row in table]
            if print_data:
                widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
                print(f"{benchmark.plot_name}:", *("  ".join(map(str.rjust, row, widths)) for row in texts), sep="\n")
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
                with Path(save_path, f"{benchmark.plot_name}.csv").open("w", newline="") as stream:
                    csv.writer(stream).writerows(texts)
            if benchmark.plot_name and (show_plots or save_path):
                _plot(benchmark, table, show_plots, save_path)
        if not return_df:
            return None
        import pandas

        frames = [pandas.DataFrame(table[1:], columns=table[0]) for table in tables]
        return frames[0] if isinstance(self.benchmarks, Benchmark) else frames

    def _measure(self, benchmark: Benchmark, kwargs: dict[str, Any]) -> Table:
        table = [[*benchmark.x_names, *(f"{name} ({benchmark.ylabel})" for name in benchmark.line_names)]]
        for point in benchmark.x_vals:
            xs = point if isinstance(point, list | tuple) else [point] * len(benchmark.x_names)
            given = {**dict(zip(benchmark.x_names, xs, strict=True)), **benchmark.args, **kwargs}
            results = [self.fn(**given, **{benchmark.line_arg: line}) for line in benchmark.line_vals]
            table.append([*xs, *(each[0] if isinstance(each, list | tuple) else each for each in results)])
        return table


def _plot(benchmark: Benchmark, table: Table, show: bool, folder: str) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots()
    columns = list(zip(*table, strict=True))
    for name, *values in columns[len(benchmark.x_names) :]:
        axes.plot(columns[0][1:], values, label=name)
    scales = {"xscale": "log" if benchmark.x_log else "linear", "yscale": "log" if benchmark.y_log else "linear"}
    axes.set(xlabel=benchmark.xlabel or benchmark.x_names[0], ylabel=benchmark.ylabel, **scales)
    axes.legend()
    if folder:
        figure.savefig(Path(folder, f"{benchmark.plot_name}.png"))
    if show:
        pyplot.show()


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[..., Mark]:
    return functools.partial(Mark, benchmarks=benchmarks)

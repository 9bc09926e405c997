"""How fixed code asks for the machine's GPU. It uses only what the project's oldest torch has."""

from __future__ import annotations

import re
from typing import NamedTuple

Release = tuple[int, ...]
# A program that mentions one of these may fork, or hide GPUs, before it starts CUDA.
BEFORE_CUDA = re.compile(
    r"VISIBLE_DEVICES|CUDA_DEVICE_ORDER|fork|multiprocessing|concurrent|joblib|launcher|[sS]ubproc"
)
HELPER_NAME = "_pick_device"
HELPER_MARK = "type(device) is not int"  # every release's helper has this text

_HELPER = '''\
def {name}(device=None):
\t"""CUDA, else Apple's GPU, else the CPU. A number is a CUDA index; a named device is kept."""
{import_torch}\tif device is not None and type(device) is not int:
\t\treturn {torch}.device(device)
{before}\tif {has_cuda}:
\t\treturn {torch}.device({cuda}) if device is None else {torch}.device({cuda}, device)
\treturn {torch}.device({mps} if {has_mps} else {cpu})'''
_SHORT_HELPER = '''\
def {name}():
\t"""CUDA, else Apple's GPU, else the CPU."""
{import_torch}\tif {has_cuda}:
\t\treturn {torch}.device({cuda})
\treturn {torch}.device({mps} if {has_mps} else {cpu})'''


class Needs(NamedTuple):
    """What the helper must allow for. torch.compile cannot trace `device_count()`, nor ask `torch.backends.mps`."""

    cuda_unstarted: bool
    compiling: bool
    argument: bool = True


class Spelling(NamedTuple):
    oldest: Release
    torch: str = "torch"  # the package's name in the file
    quote: str = '"'
    indent: str = "    "

    def quoted(self, text: str) -> str:
        return self.quote + text + self.quote

    @property
    def has_cuda(self) -> str:
        return f"{self.torch}.cuda.is_available()"

    @property
    def is_before_mps(self) -> bool:
        return self.oldest < (1, 12)

    @property
    def has_mps(self) -> str:
        exists = f"hasattr({self.torch}.backends, {self.quoted('mps')}) and " * self.is_before_mps
        return f"{exists}{self.torch}.backends.mps.is_available()"

    def or_wait_for_mps(self, margin: str, test: str = "") -> str:
        """The branch that follows one which waits for CUDA."""
        exists = f"hasattr({self.torch}, {self.quoted('mps')}) and " * (self.oldest < (2, 0))
        test = test or f"{self.torch}.backends.mps.is_available()"
        return f"\n{margin}elif {exists}{test}:\n{margin}{self.indent}{self.torch}.mps.synchronize()"

    @property
    def without_cuda(self) -> str:
        return f"{self.quoted('mps')} if {self.has_mps} else {self.quoted('cpu')}"

    @property
    def device(self) -> str:
        return f"{self.torch}.device({self.quoted('cuda')} if {self.has_cuda} else {self.without_cuda})"

    @property
    def variable(self) -> str:
        """The statement that sets `device`."""
        if not self.is_before_mps:
            return f"device = {self.device}"
        return self.branches(f"device = {self.torch}.device(", self.quoted("cuda"), ")")

    def branches(self, before: str, cuda: str, after: str) -> str:
        """A statement for each device, with its name between `before` and `after`."""
        names = {f"if {self.has_cuda}": cuda, f"elif {self.has_mps}": self.quoted("mps"), "else": self.quoted("cpu")}
        return "\n".join(f"{test}:\n{self.indent}{before}{name}{after}" for test, name in names.items())

    def helper(self, name: str, needs: Needs, *, imports_torch: bool = False) -> str:
        has_cuda, has_mps, before = self.has_cuda, self.has_mps, ""
        compiling = f"{self.torch}.compiler.is_compiling()"
        if needs.cuda_unstarted:
            has_cuda = f"{self.torch}.cuda.device_count()"
            before = "\t# Unlike is_available(), device_count() is safe before a fork.\n"
            if self.oldest >= (2, 3):
                before += f"\thas_cuda = {self.has_cuda} if {compiling} else {has_cuda}\n"
                has_cuda = "has_cuda"
        if needs.compiling and self.oldest >= (2, 6):
            accelerator, mps = f"{self.torch}.accelerator", self.quoted("mps")
            traced = f"{accelerator}.is_available() and {accelerator}.current_accelerator().type == {mps}"
            has_mps = f"({traced} if {compiling} else {has_mps})"
        text = (_HELPER if any(needs) else _SHORT_HELPER).format(
            name=name,
            torch=self.torch,
            import_torch="\timport torch\n\n" * imports_torch,
            has_cuda=has_cuda,
            before=before,
            has_mps=has_mps,
            **{kind: self.quoted(kind) for kind in ("cuda", "mps", "cpu")},
        )
        return text.replace("\t", self.indent)

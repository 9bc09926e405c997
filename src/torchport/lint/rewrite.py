"""The edits of one fix, and the names that they may use at that place in the file."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from typing import NamedTuple

from torchport.lint import device_variable
from torchport.lint.checks import Kind
from torchport.lint.guards import guards_of
from torchport.lint.layout import can_see, indent_unit, is_apart, line_end, quote_mark, start_with_comments
from torchport.lint.module import Module, imported_names, last_line, last_name
from torchport.lint.nearby_device import Nearby, is_in_a_default, nearby_device, nearby_device_type
from torchport.lint.source import Edit
from torchport.lint.spelling import Release, Spelling


class CannotFix(Exception):
    """Why a finding stays."""


class SharedEdit(Edit):
    """An insertion that several fixes may need, and that is made once."""


class Surroundings(NamedTuple):
    """What a fix must know beyond its own file's text."""

    oldest: Release  # of torch, that the project admits
    helper: str  # the helper's name in this file
    is_imported: bool
    mentions: Callable[[re.Pattern[str]], bool] = lambda _: True  # in any file of the program
    held: str = ""  # why nothing may be sent to the machine's GPU
    use_elsewhere: Callable[[ast.expr], str] = lambda _: ""  # where another file may read a variable or attribute


class Rewrite:
    def __init__(self, module: Module, node: ast.AST, surroundings: Surroundings) -> None:
        self.module, self.node, self.surroundings = module, node, surroundings
        self.edits: list[Edit] = []
        if module.enclosing(node, ast.JoinedStr):
            raise CannotFix("it is inside an f-string")
        if re.search(r"#\s*@param", module.source.line(last_line(module.statement(node)))):
            raise CannotFix("a Colab form needs a plain value here")

    def at(self, node: ast.AST) -> Rewrite:
        """The same fix, at another place in the file."""
        other = Rewrite(self.module, node, self.surroundings)
        other.edits = self.edits
        return other

    # Names

    @property
    def torch(self) -> str:
        """The name that the torch package has here; imports it if only parts of it are."""
        module, top_import = self.module, None
        for statement in module.imports:
            scope = module.scope(statement)
            above = module.span(statement) < module.span(self.node)
            if scope is module.tree:
                visible = above or module.scope(self.node) is not scope
            else:
                visible = above and any(parent is scope for _, parent in module.lineage(self.node))
            if not visible or _is_for_type_checkers(module, statement) or not can_see(module, self.node, statement):
                continue
            for name, target in imported_names(statement):
                if target == "torch" and module.aliases[name] and not self._is_rebound(name):
                    return name
                if target.startswith("torch.") and above and module.parent(statement) is module.tree:
                    top_import = top_import or statement
        if not top_import or top_import.col_offset or self._is_rebound("torch") or module.aliases["torch"] != "torch":
            raise CannotFix("`torch` is not imported here")
        self._insert_once(module.span(top_import)[0], "import torch\n")
        return "torch"

    def _is_rebound(self, name: str) -> bool:
        return any(self.module.scope(b) is not self.module.tree for b in self.module.bindings(name, self.node))

    def _insert_once(self, offset: int, text: str) -> None:
        if (edit := SharedEdit(offset, offset, text)) not in self.edits:
            self.edits.append(edit)

    @property
    def spelling(self) -> Spelling:
        indent = indent_unit(self.module, self.node)
        return Spelling(self.surroundings.oldest, self.torch, quote_mark(self.module), indent)

    def quoted(self, text: str) -> str:
        return quote_mark(self.module) + text + quote_mark(self.module)

    def require_torch(self, release: Release, what: str) -> None:
        if self.surroundings.oldest < release:
            raise CannotFix(f"{what} needs torch {release[0]}.{release[1]}, and the project admits an older one")

    # Devices

    def require_moving(self) -> None:
        if self.surroundings.held:
            raise CannotFix(self.surroundings.held)

    def device(self, index: object = None) -> str:
        """An expression for the device that stands in for CUDA: one that is at hand, else the machine's."""
        return self.place().code if index is None else self.machine(index)

    def place(self) -> Nearby:
        return nearby_device(self.module, self.node) or Nearby(self.machine(), True)

    def device_type(self) -> str:
        if variable := nearby_device_type(self.module, self.node):
            return variable
        code, is_object, _ = self.place()
        return f"{code}.type" if is_object else f"{self.torch}.device({code}).type"

    def machine(self, index: object = None) -> str:
        """An expression for this machine's best device, as a torch.device."""
        if index is None and is_apart(self.module, self.node):
            self.require_moving()
            return self.spelling.device
        return (index is None and self._variable()) or f"{self.helper}({'' if index is None else index})"

    @property
    def helper(self) -> str:
        self.require_moving()
        if is_in_a_default(self.module, self.node):
            raise CannotFix("a parameter's default would choose the device at import")
        if is_apart(self.module, self.node):
            raise CannotFix("IPython runs it apart from the other cells")
        return self.surroundings.helper

    def _variable(self) -> str:
        """`device`, if the script has or can be given such a variable."""
        self.require_moving()
        module = self.module
        if self.surroundings.is_imported or is_in_a_default(module, self.node):
            return ""
        if any(guard.has(Kind.FLAG) for guard in guards_of(module, self.node)):
            return ""  # the flag may be off
        names = [name for name, target in module.aliases.items() if target == "torch"]
        text = (
            Spelling(self.surroundings.oldest, names[0], quote_mark(module), indent_unit(module)).variable
            if names
            else ""
        )
        if text and device_variable.is_defined(module, text):
            return "device" if nearby_device(module, self.node) == Nearby("device", True) else ""
        first = device_variable.first_use(module)
        if first is None or (module.scope(self.node) is module.tree and last_line(self.node) < first.lineno):
            return ""
        self._insert_once(start_with_comments(module, first), text + "\n" * (1 + ("\n" in text)))
        return "device"

    def has_gpu(self, truth: bool) -> str:
        """A test for whether the machine has CUDA or mps, or for whether it has neither."""
        if (device := self._variable()) or self.spelling.is_before_mps:
            return f"{device or self.machine()}.type {'!=' if truth else '=='} {self.quoted('cpu')}"
        either = f"{self.spelling.has_cuda} or {self.spelling.has_mps}"
        return either if truth else f"not ({either})"

    # Edits

    def replace_span(self, start: int, end: int, text: str) -> None:
        if re.search(r"#.*[\r\n]", self.module.text[start:end]):
            raise CannotFix("a comment is in the way")
        self.edits.append(Edit(start, end, text))

    def replace(self, node: ast.AST, text: str) -> None:
        self.replace_span(*self.module.span(node), text)

    def rename(self, attribute: ast.Attribute, text: str) -> None:
        end = self.module.span(attribute)[1]
        self.replace_span(end - len(attribute.attr), end, text)

    def surround(self, node: ast.AST, before: str, after: str) -> None:
        start, end = self.module.span(node)
        self.edits += [edit for edit in (Edit(start, start, before), Edit(end, end, after)) if edit.text]

    def append_lines(self, statement: ast.stmt, text: str) -> None:
        end = line_end(self.module, statement)
        self.replace_span(end, end, text)

    def replace_operand(self, node: ast.AST, text: str) -> None:
        """Replace `node` by a comparison, in brackets where it would bind differently."""
        self.replace(node, f"({text})" if binds_tightly(self.module, node) else text)

    def prepend_argument(self, call: ast.Call, text: str) -> None:
        if lines := [node.lineno for node in call.args] + [entry.lineno for entry in call.keywords]:
            start = self._opening_bracket(call) + 1
            own_line = min(lines) > self.module.source.line_at(start)
            self.replace_span(start, start, text + ("," if own_line else ", "))
        else:
            self.append_argument(call, text)

    def append_argument(self, call: ast.Call, text: str) -> None:
        """Add after the last argument, and so before a trailing comma or comment."""
        closing = self.module.span(call)[1] - 1
        last = max([*call.args, *call.keywords], key=self.module.span, default=None)
        if last is None:
            self.replace_span(closing, closing, text)
            return
        end = self.module.span(last)[1]
        if end > closing:
            raise CannotFix("its argument is a bare generator expression")
        for match in re.finditer(r"#[^\r\n]*|(\))", self.module.text[end:closing]):  # brackets round the argument
            end = self.module.span(last)[1] + match.end() if match[1] else end
        self.replace_span(end, end, ", " + text)

    def _opening_bracket(self, call: ast.Call) -> int:
        start = self.module.span(call.func)[1]
        matches = re.compile(r"#[^\r\n]*|(\()").finditer(self.module.text, start)
        return next(match.start() for match in matches if match[1])

    def remove(self, statement: ast.stmt) -> bool:
        """Delete a statement if that disturbs no comment and leaves no empty block."""
        starts, (block, _) = self.module.source.line_starts, self.module.position(statement)
        if statement is block[-1]:
            return False
        start, end = starts[statement.lineno - 1], starts[last_line(statement)]
        if self.module.text[start:end].strip() != self.module.code(statement) or "#" in self.module.text[start:end]:
            return False
        source = self.module.source
        if not source.line(last_line(statement) + 1).strip() and source.line(statement.lineno - 1).strip() == "":
            end = starts[last_line(statement) + 1]  # it was a paragraph of its own
        self.replace_span(start, end, "")
        return True


def binds_tightly(module: Module, node: ast.AST) -> bool:
    parent = module.parent(node)
    if isinstance(parent, ast.UnaryOp):
        return True  # `not a != b` is right, but reads badly
    return isinstance(parent, ast.BinOp | ast.Compare | ast.Attribute | ast.Subscript | ast.Starred | ast.Await)


def _is_for_type_checkers(module: Module, statement: ast.stmt) -> bool:
    parent = module.parent(statement)
    return isinstance(parent, ast.If) and last_name(parent.test) == "TYPE_CHECKING" and statement in parent.body

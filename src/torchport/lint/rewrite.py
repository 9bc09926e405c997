"""The edits of one fix, and the names that they may use at that place in the file."""

from __future__ import annotations

import ast
import re
from typing import Any

from torchport.lint.module import Function, Module, first_line, imported_names, last_line, last_name
from torchport.lint.source import Edit

IMPORT_TORCH = "import torch\n"
_HELPER_NAME = "_pick_device"
_HELPER = '''\
def {name}(device=None):
\t"""This machine's accelerator, else the CPU. A number is a device index; a named device is kept."""
{import_torch}\tif device is not None and type(device) is not int:
\t\treturn {torch}.device(device)
\t# device_count() does not start CUDA, so it is safe before a fork; torch.compile knows only is_available().
\taccelerator = {torch}.accelerator
\tif not (accelerator.is_available() if {torch}.compiler.is_compiling() else accelerator.device_count()):
\t\treturn {torch}.device("cpu")
\treturn {torch}.device({torch}.accelerator.current_accelerator().type, device)'''


class CannotFix(Exception):
    """Why a finding stays."""


class Rewrite:
    def __init__(self, module: Module, node: ast.AST, *, accelerator_is_known: bool = False) -> None:
        """`accelerator_is_known`: the code at `node` runs only if the machine has an accelerator."""
        self.module, self.node, self.accelerator_is_known = module, node, accelerator_is_known
        self.edits: list[Edit] = []
        if module.enclosing(node, ast.JoinedStr):
            raise CannotFix("it is inside an f-string")
        if module.scope(node) in _scripted_functions(module):
            raise CannotFix("TorchScript compiles this function and does not know torch.accelerator")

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
            if not visible or _is_for_type_checkers(module, statement):
                continue
            for name, target in imported_names(statement):
                if target == "torch" and module.aliases[name] and not self._is_rebound(name):
                    return name
                if target.startswith("torch.") and above and module.parent(statement) is module.tree:
                    top_import = top_import or statement
        if not top_import or top_import.col_offset or self._is_rebound("torch") or module.aliases["torch"] != "torch":
            raise CannotFix("`torch` is not imported here")
        start = module.span(top_import)[0]
        if (edit := Edit(start, start, IMPORT_TORCH)) not in self.edits:
            self.edits.append(edit)
        return "torch"

    def _is_rebound(self, name: str) -> bool:
        return any(self.module.scope(b) is not self.module.tree for b in self.module.bindings(name, self.node))

    @property
    def helper(self) -> str:
        return helper_name(self.module)

    def device(self, index: object = None) -> str:
        """An expression for the device that stands in for CUDA."""
        if index is None and self.accelerator_is_known:
            return f"{self.torch}.accelerator.current_accelerator()"
        return f"{self.helper}({'' if index is None else index})"

    def quoted(self, text: str) -> str:
        if "quote" not in (memo := self.module.memo):
            memo["quote"] = max("\"'", key=self.module.text.count)
        return memo["quote"] + text + memo["quote"]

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

    def only_with_accelerator(self, call: ast.Call) -> None:
        """Put a call that is a statement under `if torch.accelerator.is_available():`."""
        if self.accelerator_is_known:
            return
        statement = self.module.parent(call)
        if not isinstance(statement, ast.Expr) or (indent := own_line_indent(self.module, statement)) is None:
            raise CannotFix("the call does not stand on a line of its own")
        test = f"if {self.torch}.accelerator.is_available():"
        self.surround(statement, f"{test}\n{indent}{indent_unit(self.module)}", "")

    def remove(self, statement: ast.stmt) -> bool:
        """Delete a statement if that disturbs no comment and leaves no empty block."""
        starts, parent = self.module.source.line_starts, self.module.parent(statement)
        if statement not in parent.body[:-1]:
            return False
        start, end = starts[statement.lineno - 1], starts[last_line(statement)]
        if self.module.text[start:end].strip() != self.module.code(statement) or "#" in self.module.text[start:end]:
            return False
        self.replace_span(start, end, "")
        return True


def binds_tightly(module: Module, node: ast.AST) -> bool:
    parent = module.parent(node)
    if isinstance(parent, ast.UnaryOp):
        return True  # `not a != b` is right, but reads badly
    return isinstance(parent, ast.BinOp | ast.Compare | ast.Attribute | ast.Subscript | ast.Starred | ast.Await)


def own_line_indent(module: Module, statement: ast.stmt) -> str | None:
    """The indentation of a statement that shares its lines with no other."""
    start, end = module.span(statement)
    source = module.source
    before = module.text[source.line_starts[statement.lineno - 1] : start]
    after = source.line(last_line(statement))[end - source.line_starts[last_line(statement) - 1] :]
    continued = statement.lineno > 1 and source.line(statement.lineno - 1).endswith("\\")
    return None if before.strip() or continued or after.lstrip().startswith(";") else before


def indent_unit(module: Module) -> str:
    for statement in module.tree.body:
        for inner in getattr(statement, "body", [])[:1]:
            if indent := own_line_indent(module, inner):
                return indent
    return "    "


def _is_for_type_checkers(module: Module, statement: ast.stmt) -> bool:
    parent = module.parent(statement)
    return isinstance(parent, ast.If) and last_name(parent.test) == "TYPE_CHECKING" and statement in parent.body


def _scripted_functions(module: Module) -> set[ast.AST]:
    """Functions that this file hands to TorchScript, and those that they call."""
    if "scripted" not in module.memo:
        wanted: set[str] = set()
        nodes = list(module.walk(module.tree)) if "jit" in module.text else []
        for node in nodes:
            if re.fullmatch(r"torch\.jit\.(script\w*|export|ScriptModule)", module.dotted(node)):
                user = module.parent(node)
                if isinstance(user, ast.ClassDef):
                    wanted.update(getattr(member, "name", "") for member in user.body)
                elif isinstance(user, Function):
                    wanted.add(user.name)
                else:
                    wanted.update(["forward", *map(last_name, getattr(user, "args", []))])
        scripted: set[ast.AST] = set()
        functions = [node for node in nodes if isinstance(node, Function)]
        while new := [function for function in functions if function.name in wanted and function not in scripted]:
            scripted.update(new)
            wanted.update(last_name(n.func) for f in new for n in ast.walk(f) if isinstance(n, ast.Call))
        module.memo["scripted"] = scripted
    return module.memo["scripted"]


def helper_name(module: Module) -> str:
    """The helper that an earlier fix added, else a name that is free."""
    if "helper" not in module.memo:
        name = _HELPER_NAME
        while re.search(rf"\b{name}\b", module.text) and not _helper_definition(module, name):
            name += "_"
        module.memo["helper"] = name
    return module.memo["helper"]


def _helper_definition(module: Module, name: str) -> Any:
    definitions = (node for node in module.tree.body if isinstance(node, ast.FunctionDef) and node.name == name)
    return next((node for node in definitions if "type(device) is not int" in module.code(node)), None)


def helper_edits(module: Module, edits: list[Edit]) -> list[Edit]:
    """The edit that defines the helper, if `edits` use it and the file lacks it."""
    name, source = helper_name(module), module.source
    uses = [edit.start for edit in edits if f"{name}(" in edit.text]
    if not uses or _helper_definition(module, name):
        return []
    anchor, torch = _last_opening_import(module, source.line_at(min(uses)))
    text = _HELPER.format(name=name, torch=torch or "torch", import_torch="" if torch else "\timport torch\n\n")
    text = text.replace("\t", indent_unit(module))
    if anchor is None:
        # A bare constant is a docstring, or a notebook's magic, which may have to stay first in its cell.
        is_bare = (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) for node in module.tree.body)
        line = first_line(next(node for node, bare in zip(module.tree.body, is_bare, strict=True) if not bare))
        while line > 1 and re.match(r"#(?!!|.*coding[:=])", source.line(line - 1)) and not source.place(line).cell:
            line -= 1
        return [Edit(source.line_starts[line - 1], source.line_starts[line - 1], text + "\n\n\n")]
    line = last_line(anchor)
    end = source.line_starts[line - 1] + len(source.line(line))
    blank_lines = 0
    while blank_lines < 2 and not source.line(line + blank_lines + 1).strip():
        blank_lines += 1
    if source.place(line).cell != source.place(line + blank_lines + 1).cell:
        blank_lines = 2
    return [Edit(end, end, "\n\n\n" + text + "\n" * (2 - blank_lines))]


def _last_opening_import(module: Module, first_use: int) -> tuple[ast.stmt | None, str | None]:
    """The statement after which the helper goes, and torch's name by then."""
    anchor, torch, body = None, None, module.tree.body
    for statement, following in zip(body, body[1:], strict=False):
        if last_line(statement) >= first_use or isinstance(statement, Function | ast.ClassDef):
            break
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if is_import:
            torch = torch or next((name for name, target in imported_names(statement) if target == "torch"), None)  # type: ignore[arg-type]
        elif anchor is not None and torch and not isinstance(statement, ast.Try | ast.If):
            break  # from here on, the file may call its functions
        is_docstring = statement is body[0] and ast.get_docstring(module.tree) is not None
        if (is_import or is_docstring) and first_line(following) > last_line(statement):
            anchor = statement
    return anchor, torch if torch and not module.bindings(torch, body[0]) else None

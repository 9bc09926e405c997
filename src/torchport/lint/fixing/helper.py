"""Defining the helper that the fixes call: once for a package, or for the scripts of one folder."""

from __future__ import annotations

import ast
import os
import re

from torchport.lint.fixing.draft import Draft, helper_in, short_helper_in
from torchport.lint.fixing.groups import is_script
from torchport.lint.fixing.helper_home import Home, home_of, module_name
from torchport.lint.fixing.imports import is_package
from torchport.lint.layout import indent_unit, is_apart, line_end, quote_mark, start_with_comments
from torchport.lint.module import Function, Module, first_line, imported_names, last_line, path_of
from torchport.lint.source import LINE_END, Edit
from torchport.lint.spelling import BEFORE_CUDA, HELPER_NAME, Needs, Spelling

_MULTIPROCESSING = re.compile(r"(?:import torch\.|from torch import )multiprocessing as (\w+)")


def add_helpers(drafts: list[Draft]) -> dict[str, bytes]:
    """Give each draft that calls the helper its import or definition. Returns the modules to create."""
    for draft in drafts:
        if draft.is_changed and (short := short_helper_in(draft.module)) and any(needs := _own_needs(draft)):
            _lengthen(draft, short, needs)
    needy = [draft for draft in drafts if draft.is_changed and _first_call(draft) and not helper_in(draft.module)]
    homes = {draft: home_of(draft) for draft in needy}
    created = {}
    for draft, home in homes.items():
        sharers = [other for other, own in homes.items() if own and home and own.folder == home.folder]
        name = module_name(home.folder) if home else ""
        path = os.path.join(home.folder, f"{name}.py") if home else ""
        if home and (len(sharers) > 1 or (home.prefix and is_package(home.folder)) or os.path.exists(path)):
            if not os.path.exists(path) and draft is sharers[0]:
                created[path if os.path.isabs(draft.source.path) else os.path.relpath(path)] = _module(
                    sharers, _needs(sharers)
                )
            alias = f" as {draft.helper}" * (draft.helper != HELPER_NAME)
            draft.edits = [_import(draft, f"from {home.prefix}{name} import {HELPER_NAME}{alias}", home)]
        else:
            draft.edits = [_definition(draft, _own_needs(draft))]
        draft.apply()
    return created


def _needs(users: list[Draft]) -> Needs:
    linked = list(users)
    for draft in linked:
        linked += (draft.imports | draft.importers).difference(linked)
    text = "\n".join(draft.source.text for draft in linked)
    # Whoever imports a library may fork afterwards.
    calls = (
        (user.module, node) for user in users if not is_script(user) for node in user.module.nodes_with([user.helper])
    )
    is_called_at_import = any(
        isinstance(node, ast.Name) and module.scope(node) is module.tree for module, node in calls
    )
    return Needs(is_called_at_import or _may_act_before_cuda(text), "torch.compile" in text)


def _may_act_before_cuda(text: str) -> bool:
    """`mp.spawn` starts fresh processes, which do not mind that CUDA has started in this one."""
    rest = _MULTIPROCESSING.sub("", text)
    other_uses = (re.search(rf"\b{alias}\b(?!\.spawn\()", rest) for alias in set(_MULTIPROCESSING.findall(text)))
    return bool(BEFORE_CUDA.search(rest)) or any(other_uses)


def _own_needs(draft: Draft) -> Needs:
    """A helper that serves one file has a parameter only if a call uses it."""
    calls = (node for node in draft.module.nodes_with([draft.helper]) if isinstance(node, ast.Call))
    return _needs([draft])._replace(argument=any(path_of(call.func) == draft.helper and call.args for call in calls))


def _lengthen(draft: Draft, short: ast.FunctionDef, needs: Needs) -> None:
    module = draft.module
    torch = module.code(short.body[-1]).removeprefix("return").partition(".")[0].strip()
    spelling = Spelling(draft.oldest, torch, quote_mark(module), indent_unit(module))
    text = spelling.helper(short.name, needs, imports_torch=isinstance(short.body[1], ast.Import))
    draft.edits = [Edit(*module.span(short), text)]
    draft.apply()


def _first_call(draft: Draft) -> int:
    return min(draft.module.lines_with(f"{draft.helper}("), default=0)


def _module(sharers: list[Draft], needs: Needs) -> bytes:
    module = sharers[0].module
    spelling = Spelling(min(draft.oldest for draft in sharers), "torch", quote_mark(module), indent_unit(module))
    ending = LINE_END.search(module.text)
    is_lazy = not all(_imports_torch_at_once(draft.module) for draft in sharers)
    text = "import torch\n\n\n" * (not is_lazy) + spelling.helper(HELPER_NAME, needs, imports_torch=is_lazy) + "\n"
    return text.replace("\n", ending[0] if ending else "\n").encode()


def _imports_torch_at_once(module: Module) -> bool:
    imports = (statement for statement in module.imports if module.parent(statement) is module.tree)
    return any(target.partition(".")[0] == "torch" for statement in imports for _, target in imported_names(statement))


def _import(draft: Draft, text: str, home: Home) -> Edit:
    module = draft.module
    anchor, _ = _last_opening_import(module, _first_call(draft))
    if anchor is None:
        return _at_the_top(module, text + "\n\n")
    own = (".", os.path.basename(home.folder) + ".")
    is_import = isinstance(anchor, ast.Import | ast.ImportFrom)
    names = [target for _, target in imported_names(anchor)] if is_import else []  # type: ignore[arg-type]
    stems = {os.path.splitext(part)[0] for other in draft.imports for part in other.source.path.split(os.sep)}
    is_among_its_own = getattr(anchor, "module", None) in stems or any(
        name.startswith(own) or name.partition(".")[0] in stems for name in names
    )
    end = line_end(module, anchor)
    return Edit(end, end, "\n" * (2 - is_among_its_own) + text)


def _definition(draft: Draft, needs: Needs) -> Edit:
    module, source = draft.module, draft.source
    anchor, torch = _last_opening_import(module, _first_call(draft))
    spelling = Spelling(draft.oldest, torch or "torch", quote_mark(module), indent_unit(module))
    text = spelling.helper(draft.helper, needs, imports_torch=not torch)
    if anchor is None:
        return _at_the_top(module, text + "\n\n\n")
    line, end, blank_lines = last_line(anchor), line_end(module, anchor), 0
    while blank_lines < 2 and not source.line(line + blank_lines + 1).strip():
        blank_lines += 1
    if source.place(line).cell != source.place(line + blank_lines + 1).cell:
        blank_lines = 2
    return Edit(end, end, "\n\n\n" + text + "\n" * (2 - blank_lines))


def _at_the_top(module: Module, text: str) -> Edit:
    # A bare constant is a docstring, or a notebook's magic, which may have to stay first in its cell.
    is_bare = (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) for node in module.tree.body)
    first = next(n for n, bare in zip(module.tree.body, is_bare, strict=True) if not bare and not is_apart(module, n))
    start = start_with_comments(module, first)
    return Edit(start, start, text)


def _last_opening_import(module: Module, first_use: int) -> tuple[ast.stmt | None, str | None]:
    """The statement after which the helper goes, and torch's name by then."""
    anchor, torch = None, None
    body = [statement for statement in module.tree.body if not is_apart(module, statement)]
    for statement, following in zip(body, body[1:], strict=False):
        if last_line(statement) >= first_use or isinstance(statement, Function | ast.ClassDef):
            break
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if is_import:
            torch = torch or next((name for name, target in imported_names(statement) if target == "torch"), None)  # type: ignore[arg-type]
        elif (
            anchor is not None
            and (torch or isinstance(anchor, ast.Try))
            and not isinstance(statement, ast.Try | ast.If)
            and not _is_setup(module, statement)
        ):
            break  # from here on, the file may call its functions
        is_docstring = statement is body[0] and ast.get_docstring(module.tree) is not None
        is_wrapped_imports = isinstance(statement, ast.Try) and isinstance(
            statement.body[0], ast.Import | ast.ImportFrom
        )
        if (is_import or is_docstring or is_wrapped_imports) and first_line(following) > last_line(statement):
            anchor = statement
    return anchor, torch if torch and not module.bindings(torch, body[0]) else None


def _is_setup(module: Module, statement: ast.stmt) -> bool:
    """A line among the imports, such as `sys.path.append(...)` or `torch.backends.cudnn.benchmark = True`."""
    return module.code(statement).startswith(("sys.path", "torch.backends.", "matplotlib.use", "warnings."))

"""Rewriting the parts of a kernel's syntax whose meaning is not Python's. `statements.py` has what they become."""

from __future__ import annotations

import ast
from collections.abc import Collection

from torchport.kernels.triton.engine.errors import CompilationError


def call(helper: str, *args: ast.expr) -> ast.Call:
    """The angle brackets keep a helper's name apart from the kernel's own."""
    return ast.Call(ast.Name(f"<{helper}>", ast.Load()), list(args), [])


def _delayed(node: ast.expr) -> ast.Lambda:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)


class Rewriter(ast.NodeTransformer):
    def __init__(self, local_names: Collection[str]) -> None:
        self._local_names = local_names

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        """`tl.load` becomes one global name, so that it is looked up once."""
        owner = self.visit(node.value)
        if node.attr == "value":  # of a constexpr, which is a plain value here
            return ast.copy_location(call("value", owner), node)
        if isinstance(owner, ast.Name) and owner.id not in self._local_names and isinstance(node.ctx, ast.Load):
            return ast.copy_location(ast.Name(f"{owner.id}.{node.attr}", ast.Load()), node)
        return ast.copy_location(ast.Attribute(owner, node.attr, node.ctx), node)

    def visit_List(self, node: ast.List) -> ast.expr:
        return ast.copy_location(ast.Tuple([self.visit(each) for each in node.elts], node.ctx), node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        self.generic_visit(node)
        return ast.copy_location(call("tuple", node), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        first, *rest = map(self.visit, node.values)
        is_and = ast.Constant(isinstance(node.op, ast.And))
        return ast.copy_location(call("logic", is_and, first, *map(_delayed, rest)), node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return ast.copy_location(call("not", self.visit(node.operand)), node)
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        test, yes, no = map(self.visit, (node.test, node.body, node.orelse))
        return ast.copy_location(call("choose", test, _delayed(yes), _delayed(no)), node)

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        targets = [self.visit(each) for each in node.targets]
        return ast.copy_location(ast.Assign(targets, call("variable", self.visit(node.value))), node)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        if not isinstance(node.target, ast.Name):
            raise CompilationError("only a plain variable can be updated in place")
        old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node)
        value = ast.copy_location(ast.BinOp(old, node.op, node.value), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return ast.copy_location(ast.Pass(), node)
        assignment = ast.copy_location(ast.Assign([node.target], node.value), node)
        return self.generic_visit(assignment) if "constexpr" in ast.unparse(node.annotation) else self.visit(assignment)

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        args = [self.visit(each) for each in (node.test, node.msg) if each is not None]
        return ast.copy_location(ast.Expr(call("assert", *args)), node)

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """An atomic whose result is dropped needs no order, and can stay on the device."""
        self.generic_visit(node)
        if isinstance(node.value, ast.Call) and "atomic_" in ast.unparse(node.value.func):
            node.value.func = call("discarding", node.value.func)
        return node

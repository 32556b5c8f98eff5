"""Recompile a function so that `if`, `and`, `or` and `not` go through `branching`.

Python gives a library no other way to see both branches. File names and line numbers are kept, so that
tracebacks and debuggers still show the user's own code.
"""

import ast
import copy
import functools
import inspect
import linecache
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, TypeVar

from raypipe.conditionals import branching

Function = TypeVar("Function")

_HELPERS, _RESULT, _RENAMED = "_raypipe", "result of the function", "_raypipe_function"
_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), str(Path(__file__).parents[1]))
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_IF = """
with _raypipe.If() as {it}:
    if {it}.enters(True): ...
    if {it}.per_sample: [] = {it}.undo()
    if {it}.enters(False): ...
    if {it}.per_sample: [] = {it}.merge(); {it}.finish()
"""


def do_not_convert(function: Function) -> Function:
    """Leave a function as it is when a pipeline with `enable_conditionals=True` calls it."""
    function.raypipe_unconverted = True  # type: ignore[attr-defined]
    return function


def converted(function: Any, package: str = "") -> Any:
    """The function with per-sample branching. Libraries other than `package` are left alone."""
    if isinstance(function, MethodType):
        return MethodType(converted(function.__func__, package), function.__self__)
    if isinstance(function, functools.partial):
        return functools.partial(converted(function.func, package), *function.args, **function.keywords)
    if not isinstance(function, FunctionType):
        call = inspect.getattr_static(type(function), "__call__", None)
        return converted(MethodType(call, function), package) if isinstance(call, FunctionType) else function
    is_own = package_of(function) == package != "raypipe"
    if hasattr(function, "raypipe_unconverted") or (
        not is_own and function.__code__.co_filename.startswith(_LIBRARIES)
    ):
        return function
    code = _rewritten(function.__code__, function.__code__.co_filename)
    if code is None:
        return function
    helpers = SimpleNamespace(**vars(branching), converted=functools.partial(converted, package=package))
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple({**cells, _HELPERS: CellType(helpers)}[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def package_of(function: Callable[..., Any]) -> str:
    return (getattr(function, "__module__", None) or "").partition(".")[0]


@functools.lru_cache(256)
def _rewritten(code: CodeType, file: str) -> CodeType | None:
    definition = None if code.co_flags & _SUSPENDS else _find_definition(code, file)
    if definition is None:
        return None
    rewriter = _Rewriter()
    body = [*_with_one_return(definition.body), ast.Return(ast.Name(_RESULT, ast.Load()))]
    definition.name, definition.decorator_list = _RENAMED, []
    definition.body = [rewriter.visit(statement) for statement in body]
    # The outer function supplies the closure's names, and the class the spelling of `__private` ones.
    owner = next((name for name in code.co_qualname.split(".")[-2:-1] if name.isidentifier()), "")
    module: Any = ast.parse(f"def outer({', '.join([_HELPERS, *code.co_freevars])}):\n class _{owner}: ...")
    module.body[0].body[0].body = [definition]
    result = compile(ast.fix_missing_locations(module), file, "exec")
    for name in "outer", f"_{owner}", _RENAMED:
        result = next(item for item in result.co_consts if isinstance(item, CodeType) and item.co_name == name)
    return result.replace(co_name=code.co_name, co_qualname=code.co_qualname)


def _find_definition(code: CodeType, file: str) -> ast.FunctionDef | None:
    for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            if first_line == code.co_firstlineno:
                return node
    return None


def _walk(*nodes: ast.AST) -> Iterator[ast.AST]:
    """Every node that belongs to the same function as these."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES + _COMPREHENSIONS):
            yield from _walk(*ast.iter_child_nodes(node))


def _with_one_return(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Turn `return` into an assignment, by moving what follows an `if` that returns into its branches."""
    for index, statement in enumerate(statements):
        before, after = statements[:index], statements[index + 1 :]
        if isinstance(statement, ast.Return):
            assignment = ast.Assign([ast.Name(_RESULT, ast.Store())], statement.value or ast.Constant(None))
            return [*before, ast.copy_location(assignment, statement)]
        if any(isinstance(node, ast.Return) for node in _walk(statement)):
            if isinstance(statement, ast.If):
                statement.body = _with_one_return(statement.body + copy.deepcopy(after))
                statement.orelse = _with_one_return(statement.orelse + after)
                return [*before, statement]
            if isinstance(statement, ast.With) and not after:
                statement.body = _with_one_return(statement.body)
                return [*before, statement]
    return [*statements, ast.Assign([ast.Name(_RESULT, ast.Store())], ast.Constant(None))]


def _assigned(statements: list[ast.stmt]) -> dict[str, Any]:
    """The variables, and the plain attributes and items, that the statements assign to."""
    kinds = ast.Name, ast.Attribute, ast.Subscript
    stores = [node for node in _walk(*statements) if isinstance(node, kinds) and isinstance(node.ctx, ast.Store)]
    names = {node.id for node in stores if isinstance(node, ast.Name)}

    def is_fixed(target: ast.AST) -> bool:
        return not any(isinstance(part, ast.Call) or getattr(part, "id", None) in names for part in ast.walk(target))

    return {ast.unparse(node): node for node in stores if isinstance(node, ast.Name) or is_fixed(node)}


def _helper(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name(_HELPERS, ast.Load()), name, ast.Load()), list(arguments), [])


def _later(expression: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), expression)


def _can_wait(expression: ast.expr) -> bool:
    """Whether it means the same inside a lambda."""
    parts = ast.walk(expression)
    return not any(isinstance(part, ast.NamedExpr) or getattr(part, "id", "") in ("super", "locals") for part in parts)


class _Rewriter(ast.NodeTransformer):
    """Nested functions stay as they are. If they are called, they are converted then."""

    def __init__(self) -> None:
        self._count = 0

    def visit(self, node: Any) -> Any:
        return node if isinstance(node, _SCOPES) else ast.copy_location(super().visit(node), node)

    def visit_If(self, node: ast.If) -> ast.AST:
        targets = _assigned(node.body + node.orelse)
        self.generic_visit(node)
        self._count += 1
        (block,) = ast.parse(_IF.format(it=f"_raypipe_if{self._count}")).body
        for part in ast.walk(block):
            ast.copy_location(part, node.test)
        assert isinstance(block, ast.With)
        call: Any = block.items[0].context_expr
        readers = [_later(_loading(target)) for target in targets.values()]
        call.args = [node.test, ast.Dict([ast.Constant(name) for name in targets], readers)]
        parts: Any = block.body
        parts[0].body, parts[2].body = node.body, node.orelse or [ast.Pass()]
        for assignment in parts[1].body[0], parts[3].body[0]:
            assignment.targets[0].elts = copy.deepcopy(list(targets.values()))
        return block

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        can_wait = _can_wait(node)
        self.generic_visit(node)
        return _helper("choose", node.test, _later(node.body), _later(node.orelse)) if can_wait else node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        can_wait, name = _can_wait(node), "both" if isinstance(node.op, ast.And) else "either"
        self.generic_visit(node)
        if not can_wait:
            return node
        return functools.reduce(lambda left, right: _helper(name, left, _later(right)), node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _helper("negate", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = ast.copy_location(_helper("converted", node.func), node.func)
        return node


def _loading(target: Any) -> ast.expr:
    target = copy.deepcopy(target)
    target.ctx = ast.Load()
    return target

"""Reads `algorithm.formula`.

Formulaic expands it into terms, and runs none of it. A factor is then arithmetic on columns, which
`compute` carries out step by step, so a formula from a server is never code at a site.
"""

import ast
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.tasks.families import AddNode

_LONGEST, _MOST_PRODUCTS, MOST_KNOTS = 1000, 12, 15
_EVERY_COLUMN = "."
_OPERATORS: dict[type, str] = {
    **{ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Div: "Div", ast.Pow: "Pow"},
    **{ast.Gt: "Greater", ast.GtE: "GreaterOrEqual", ast.Lt: "Less", ast.LtE: "LessOrEqual"},
    ast.Eq: "Equal",
}
_FUNCTIONS: dict[str, Callable[[AddNode, Any], Any]] = {
    "I": lambda add, x: x,
    "log": lambda add, x: add("Log", x),
    "log2": lambda add, x: add("Div", add("Log", x), math.log(2)),
    "log10": lambda add, x: add("Div", add("Log", x), math.log(10)),
    "log1p": lambda add, x: add("Log", add("Add", x, 1.0)),
    "sqrt": lambda add, x: add("Sqrt", x),
    "exp": lambda add, x: add("Exp", x),
    "abs": lambda add, x: add("Abs", x),
}
_GRAMMAR = f"It takes columns, numbers, + - * / **, comparisons, C, bs, {', '.join(_FUNCTIONS)}."


class Spline(NamedTuple):
    """The arguments of `bs`."""

    degree: int
    inner: int
    """The number of inner knots."""
    knots: list[float] | None


class Factor(NamedTuple):
    """One of the things that a term multiplies."""

    text: str
    """As the formula has it."""
    expression: str
    """What is computed from the columns, before any spline."""
    columns: list[str]
    is_column: bool
    is_category: bool = False
    """It is marked with `C`."""
    spline: Spline | None = None


def read_formula(formula: str, columns: Sequence[str] = (_EVERY_COLUMN,)) -> list[list[Factor]]:
    """Return the terms besides the intercept. `columns` are those that a dot stands for."""
    from formulaic import Formula

    if len(formula) > _LONGEST or len(re.findall(r"\*+", formula)) > _MOST_PRODUCTS:
        raise _wrong(f"it is over the limit of {_LONGEST:,} characters and {_MOST_PRODUCTS} stars")
    if re.search(r"\)\s*(\*\*|\^)\s*([4-9]|\d\d)", formula):
        raise _wrong("the highest power of a bracket is 3")
    if re.search("[~|]", re.sub("`[^`]*`", "", formula)):
        raise _wrong("give the right-hand side only, since data.target names the left")
    try:
        parsed = Formula(formula, _context={"__formulaic_variables_available__": list(columns)})
    except Exception as error:
        cause = re.sub(r"\x1b\[[\d;]*m", "", str(error)).split("\n")[0].rstrip(".")
        raise _wrong(f"{cause}. Put a name with spaces or signs in backticks") from error
    terms = [list(term.factors) for term in parsed]
    if not terms[1:] or [factor.expr for factor in terms[0]] != ["1"]:
        raise _wrong("it needs a column, and keeps its intercept. Leave out any 0 or -1")
    return [[_factor(f.expr, f.eval_method.value == "lookup") for f in term] for term in terms[1:]]


def named_columns(formula: str) -> list[str] | None:
    """Return the columns that a formula uses, or `None` if it uses all."""
    names = [name for term in read_formula(formula) for factor in term for name in factor.columns]
    return None if _EVERY_COLUMN in names else list(dict.fromkeys(names))


def compute(expression: str, add: AddNode, column: Callable[[str], Any]) -> Any:
    """Carry out a factor's arithmetic with the operators of `add`, on what `column` gives."""
    tree, names = _parse(expression)

    def value(node: ast.AST) -> Any:
        match node:
            case ast.Name(id=name):
                return column(names.get(name, name))
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e100:
                return float(number)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return add("Neg", value(operand))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
                return add(_OPERATORS[type(sign)], value(left), value(right))
            case ast.Compare(left=left, ops=[test], comparators=[right]) if (
                type(test) in _OPERATORS
            ):
                return add("Cast", add(_OPERATORS[type(test)], value(left), value(right)), to=float)
            case ast.Call(args=[inner], keywords=[]) if _called(node) in _FUNCTIONS:
                return _FUNCTIONS[_called(node)](add, value(inner))
        raise _wrong(f"{expression} is not allowed. {_GRAMMAR[:-1]}")

    return value(tree)


def _factor(text: str, is_name: bool) -> Factor:
    if is_name:
        return Factor(text, f"`{text}`", [text], is_column=True)
    tree, names = _parse(text)
    called, spline, columns = _called(tree), None, list[str]()
    if isinstance(tree, ast.Call) and called in ("C", "bs") and tree.args:
        if called == "C" and (
            tree.args[1:] or tree.keywords or not isinstance(tree.args[0], ast.Name)
        ):
            raise _wrong("C takes one column. Name its reference in algorithm.reference")
        spline, tree = _spline(tree, text) if called == "bs" else None, tree.args[0]
    expression = ast.unparse(tree)
    for stand_in, name in names.items():
        expression = expression.replace(stand_in, f"`{name}`")
    compute(expression, lambda *_, **__: "", columns.append)
    if not columns:
        raise _wrong(f"{text} names no column. Put arithmetic in I(), as in I(age/10)")
    return Factor(text, expression, columns, called == "C", called == "C", spline)


def _spline(call: ast.Call, text: str) -> Spline:
    try:
        given = dict(zip(("df", "knots", "degree"), call.args[1:], strict=False))
        given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
        settings = {name: ast.literal_eval(node) for name, node in given.items()}
        degree, df = settings.pop("degree", 3), settings.pop("df", None)
        knots = [float(knot) for knot in settings.pop("knots")] if df is None else None
        count = df - degree if knots is None else len(knots)
        if degree in (1, 2, 3) and count in range(MOST_KNOTS + 1) and not settings:
            return Spline(int(degree), int(count), knots)
    except (KeyError, TypeError, ValueError):
        pass
    raise _wrong(
        f"write {text} as bs(x, 4) or bs(x, knots=[50, 70]), with up to {MOST_KNOTS} knots. "
        "It may also have a degree of 1 or 2"
    )


def _parse(expression: str) -> tuple[ast.expr, dict[str, str]]:
    """A name in backticks is replaced by one that Python can read."""
    names: dict[str, str] = {}

    def stand_in(found: re.Match) -> str:
        names[made_up := f"_column_{len(names)}_"] = found[1]
        return made_up

    try:
        return ast.parse(re.sub("`([^`]*)`", stand_in, expression), mode="eval").body, names
    except (SyntaxError, ValueError) as error:
        raise _wrong(f"{expression} cannot be read. {_GRAMMAR[:-1]}") from error


def _called(node: ast.AST) -> str:
    return ast.unparse(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""


def _wrong(cause: str) -> UserError:
    return UserError(printable(f"algorithm.formula: {cause}."))

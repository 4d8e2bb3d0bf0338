"""Attention as a graph of primitive operations (AutoBERT-Zero), written as a formula.

A value is a matrix for each head. Its axes are symbols, n for tokens and d for a head's units, so that equal sizes hide
no fault. Equal subformulas are one node.
"""

import ast
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import TypeVar

from tinysearch.errors import InputError

INPUTS = ("Q", "K", "V", "P")
UNARY = ("neg", "transpose", "scale", "softmax", "logsigmoid", "softsign")
BINARY = ("add", "matmul", "cosine", "euclidean")
MOST_OPERATIONS = 12
# Under the roots in cosine and euclidean. Any smaller, and rounding shows in the distance between equal rows.
EPSILON = 1e-2

_MOST_CHARACTERS, _MOST_DEPTH = 400, 16
_FUNCTIONS = {"softmax": 1, "logsigmoid": 1, "softsign": 1, "cosine": 2, "euclidean": 2}
# How tightly each binds. Inputs, calls and .T bind tightest.
_SUM, _PRODUCT, _SIGN, _ATOM = range(4)

T = TypeVar("T")


@dataclass(frozen=True)
class Formula:
    """An input, or an operation on operands whose shapes suit it."""

    op: str
    operands: tuple["Formula", ...] = ()

    def __post_init__(self) -> None:
        if not self.shape:
            shapes = " and ".join(" x ".join(each.shape) for each in self.operands)
            raise InputError(f"{self.op} cannot take {shapes}")

    @cached_property
    def shape(self) -> str:
        """Its two axes, such as "nd". Empty if the operands do not suit."""
        match self.op, [each.shape for each in self.operands]:
            case _, []:
                return "nd"
            case "transpose", [shape]:
                return shape[::-1]
            case _, [shape]:
                return shape
            case "add", [left, right] if left == right:
                return left
            case "matmul", [left, right] if left[1] == right[0]:
                return left[0] + right[1]
            case (("cosine" | "euclidean"), ["nd", "nd"]):
                return "nn"
        return ""

    @cached_property
    def nodes(self) -> tuple["Formula", ...]:
        """Each once, operands before their operation."""
        return (*dict.fromkeys(node for each in self.operands for node in each.nodes), self)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """Those that are used. The others have no projection."""
        return tuple(name for name in INPUTS if Formula(name) in self.nodes)

    @property
    def sums_padding(self) -> bool:
        """Whether this is a product over the tokens, with no softmax before it to zero the padded ones."""
        return self.op == "matmul" and self.operands[0].shape[1] == "n" and self.operands[0].op != "softmax"

    def evaluate(self, apply: Callable[["Formula", list[T]], T]) -> T:
        """Call `apply` once for each node, with its operands' values."""
        values: dict[Formula, T] = {}
        for node in self.nodes:
            values[node] = apply(node, [values[each] for each in node.operands])
        return values[self]

    def as_attention(self) -> "Formula":
        """The canonical form, if this is a whole, legal graph."""
        whole = self._canonical()
        operations = [node for node in whole.nodes if node.operands]
        if whole.shape != "nd":
            raise InputError(f"its result is {' x '.join(whole.shape)}, and must be n x d")
        if len(whole.inputs) < 2:
            raise InputError(f"it must use at least two of {', '.join(INPUTS)}")
        if operations[MOST_OPERATIONS:]:
            beyond = str(operations[MOST_OPERATIONS])
            raise InputError(f"it has {len(operations)} operations, and passes {MOST_OPERATIONS} at {beyond:.80}")
        if len(str(whole)) > _MOST_CHARACTERS:
            raise InputError(f"written out, it passes {_MOST_CHARACTERS} characters")
        return whole

    def __str__(self) -> str:
        return self._written(_SUM)

    def _canonical(self) -> "Formula":
        """Sums in one order, and no operation that is undone at once."""
        operands = [each._canonical() for each in self.operands]
        if self.op in ("neg", "transpose") and operands[0].op == self.op:
            return operands[0].operands[0]
        if self.op != "add":
            return Formula(self.op, tuple(operands))
        terms = sorted((term for each in operands for term in each._terms()), key=str)
        return reduce(lambda total, term: Formula("add", (total, term)), terms)

    def _terms(self) -> Iterator["Formula"]:
        yield from (term for each in self.operands for term in each._terms()) if self.op == "add" else [self]

    def _written(self, around: int) -> str:
        match self.op, self.operands:
            case "add", (left, right):
                binding, text = _SUM, f"{left._written(_SUM)} + {right._written(_PRODUCT)}"
            case "matmul", (left, right):
                binding, text = _PRODUCT, f"{left._written(_PRODUCT)} @ {right._written(_SIGN)}"
            case "scale", (operand,):
                binding, text = _PRODUCT, f"{operand._written(_PRODUCT)} / s"
            case "neg", (operand,):
                binding, text = _SIGN, f"-{operand._written(_SIGN)}"
            case "transpose", (operand,):
                binding, text = _ATOM, f"{operand._written(_ATOM)}.T"
            case _:
                binding, text = _ATOM, self.op + (f"({', '.join(map(str, self.operands))})" if self.operands else "")
        return text if binding >= around else f"({text})"


def parse_formula(text: object) -> Formula:
    """Python's parser gives the tree. Nothing is compiled or run."""
    if not isinstance(text, str):
        raise InputError(f"A formula is text, such as {str(STANDARD)!r}, not {text!r:.80}.")
    written = " ".join(text.split())
    try:
        if len(written) > _MOST_CHARACTERS:
            raise InputError(f"it is too long, from character {_MOST_CHARACTERS + 1} on")
        if stray := next((each for each in written if not each.isascii() or each in "#\0\\"), None):
            raise InputError(f"{stray!r} at character {written.index(stray) + 1} has no meaning")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(written, mode="eval")
        except (SyntaxError, RecursionError, MemoryError) as error:
            place = getattr(error, "offset", 0) or len(written)
            raise InputError(f"it breaks off, or nests too deeply, at character {place}") from None
        return _read(tree.body, written, 0).as_attention()
    except InputError as error:
        raise InputError(
            f"Cannot use the formula {written!r:.120}: {error}. It may hold {', '.join(INPUTS)} (each n x d), "
            f"+, -, @, .T, / s and {', '.join(_FUNCTIONS)}, as in softmax(Q @ K.T / s) @ V."
        ) from None


def _read(node: ast.expr, text: str, depth: int) -> Formula:
    place = f"{text[node.col_offset : node.end_col_offset]!r:.60}, at character {node.col_offset + 1}"
    if depth > _MOST_DEPTH:
        raise InputError(f"it is nested more than {_MOST_DEPTH} deep in {place}")
    match node:
        case ast.Name(name) if name in INPUTS:
            return Formula(name)
        case ast.UnaryOp(ast.USub(), operand):
            op, parts = "neg", [operand]
        case ast.Attribute(operand, "T"):
            op, parts = "transpose", [operand]
        case ast.BinOp(operand, ast.Div(), ast.Name("s")):
            op, parts = "scale", [operand]
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.MatMult() as sign, right):
            op, parts = "matmul" if isinstance(sign, ast.MatMult) else "add", [left, right]
        case ast.Call(ast.Name(name), arguments, []) if _FUNCTIONS.get(name) == len(arguments):
            op, parts = name, arguments
        case _:
            raise InputError(f"{place}, is no input or operation")
    operands = [_read(part, text, depth + 1) for part in parts]
    if isinstance(getattr(node, "op", None), ast.Sub):
        operands[1] = Formula("neg", (operands[1],))
    try:
        return Formula(op, tuple(operands))
    except InputError as error:
        raise InputError(f"{error} in {place}") from None


STANDARD = parse_formula("softmax(Q @ K.T / s) @ V")

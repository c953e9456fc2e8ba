"""What is derived from an operator's declaration agrees with it."""

import ast
import inspect

import declarations
import headers
import pytest
from support import ROOT

from tilewright import _ops

OPERATORS = _ops.OPERATORS | _ops.CACHE_OPERATORS
DECLARED = {each.name: each for each in declarations.declarations()}


def test_the_generator_reads_what_python_does():
    read = {name: [one.name for one in each.parameters] for name, each in DECLARED.items()}
    assert read == {
        name: list(inspect.signature(function).parameters)[:-1]
        for name, function in OPERATORS.items()
    }


@pytest.mark.parametrize("op", OPERATORS)
def test_an_operator_passes_its_arguments_in_order(op):
    """The binding takes them by position. Each may be inside an expression."""
    names = list(inspect.signature(OPERATORS[op]).parameters)
    (call,) = (
        node
        for node in ast.walk(ast.parse(inspect.getsource(OPERATORS[op])))
        if isinstance(node, ast.Call) and f"_core.{op}" in map(ast.unparse, [node.func, *node.args])
    )
    passed = [
        {node.id for node in ast.walk(argument) if isinstance(node, ast.Name)} & set(names)
        for argument in [*call.args, *call.keywords]
    ]
    assert [each for each in passed if each] == [{name} for name in names]


@pytest.mark.parametrize(("path", "text"), headers.sources().items(), ids=headers.sources())
def test_generated_headers_are_current(path, text):
    def flowed(code):
        return "".join(code.replace("///", "").split())

    assert flowed((ROOT / path).read_text("utf-8")) == flowed(text), "run `make generate`"

"""How an operator is declared. CONTRIBUTING.md has the steps for adding one.

An operator is a plain function with annotations, which passes its arguments in order to the
function of the same name in `_core`. All else that Python needs of it is derived from that:

- its export from the package, from `OPERATORS`;
- its C++ binding, by python/codegen, which reads this folder's source at each build;
- its `torch.ops` schema from its annotations, and its fake kernel from its shape rule.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeVar

from tilewright._ops.results import Rule, broadcast

Function = TypeVar("Function", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}
"""Those whose arguments are tensors and numbers, which the tools can make up for themselves."""
CACHE_OPERATORS: dict[str, Callable[..., Any]] = {}
"""Those that take a `KVCache`."""
RULES: dict[str, Rule] = {}
WRITES: dict[str, str | None] = {}
_MODULES: dict[str, str] = {}


def operator(
    results: Rule,
    *,
    inputs: str | None = None,  # noqa: ARG001
    writes: str | None = None,
) -> Callable[[Function], Function]:
    """Declare an operator that C++ has as `prepare_<name>(inputs..., options)`.

    Args:
        results: Takes the arguments by name, and gives the results' shapes and dtypes.
        inputs: The C++ arguments before the options. By default, they are the parameters that have
            no default. All others set the fields of the same names in the options.
        writes: The argument that it changes, if any.
    """

    def declare(function: Function) -> Function:
        op = function.__name__
        (CACHE_OPERATORS if "cache" in function.__annotations__ else OPERATORS)[op] = function
        RULES[op], WRITES[op], _MODULES[op] = results, writes, function.__module__
        function.__module__ = "tilewright"  # A pickle then names it where it will stay.
        return function

    return declare


def elementwise(
    lanes: Literal["floats", "float_bits", "library"] = "floats",  # noqa: ARG001
    *,
    integers: bool = False,  # noqa: ARG001
    dtype: str | None = None,
    fast: bool = False,  # noqa: ARG001
    forms: tuple[str, ...] = (),  # noqa: ARG001
) -> Callable[[Function], Function]:
    """Declare a function of the elementwise engine. `make generate` then declares it in C++ too.

    Args:
        lanes: What it computes on, which says where in src/numeric its formula is: float32 values
            (functions-inl.h), a float's bits (integers.h), or a math library's call (library.h).
        integers: Whether it also takes integers, by a formula in integers.h.
        dtype: The result's, if it isn't the inputs'.
        fast: Whether a GPU has another formula for ``precision="fast"``.
        forms: The engine's functions that its options choose between, if there are several. Then
            C++ needs a `prepare_<name>` that chooses.
    """
    return operator(lambda **arguments: broadcast(arguments, dtype))


def family_of(op: str) -> str:
    """Return the name of the module that declares an operator. Functions are "elementwise"."""
    module = _MODULES[op].rpartition(".")[2]
    return "elementwise" if module == "functions" else module

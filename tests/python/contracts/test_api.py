"""The public names, their signatures and the command line are those that api.ini promises."""

import ast
import configparser
import importlib
import inspect
import pickle
from pathlib import Path

import pytest
import torch
import typer

import tilewright as tw
from tilewright import _cli
from tilewright.torch._linear import ConvertedLinear

MODULES = ["tilewright", "tilewright.torch", "tilewright.npu"]


def signature_of(function):
    """Without annotations, which may change."""
    if type(function).__module__ == "nanobind":  # It has one only as its docstring's first line.
        arguments = ast.parse(f"def {function.__doc__.splitlines()[0]}: ...").body[0].args
        for node in ast.walk(arguments):
            node.annotation = None
        return f"({ast.unparse(arguments)})"
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))


def with_private_bases(cls):
    return [cls, ConvertedLinear] if cls.__base__ is ConvertedLinear else [cls]


def describe(value):
    if inspect.isclass(value):
        return f"class({with_private_bases(value)[-1].__base__.__name__})"
    return signature_of(value) if callable(value) else "attribute"


def members_of(cls):
    own = {name: getattr(cls, name) for name in vars(cls) if not name.startswith("_")}
    own.pop("extra_repr", None)
    if cls in (tw.Spec, tw.KVCache) or issubclass(cls, torch.nn.Module):  # Users make these.
        own["__init__"] = cls.__init__
    declared = [
        name
        for one in with_private_bases(cls)
        for name in inspect.get_annotations(one)
        if not name.startswith("_")
    ]
    return dict.fromkeys(declared) | own


def usage_of(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar if parameter.required else f"[{parameter.metavar}]"
    usage = "/".join([*parameter.opts, *parameter.secondary_opts])
    if choices := getattr(parameter.type, "choices", None):
        usage += f"{{{','.join(choices)}}}"
    if parameter.is_flag:
        return usage
    default = "" if parameter.default is None else parameter.default
    return f"{usage}={default}{'...' * parameter.multiple}"


def offered():
    """Yields each section of the listing, with its entries."""
    for name in MODULES:
        module = importlib.import_module(name)
        values = {key: getattr(module, key) for key in module.__all__}
        yield name, {key: describe(value) for key, value in values.items()}
        for key, value in values.items():
            members = members_of(value) if inspect.isclass(value) else {}
            yield f"{name}.{key}", {member: describe(one) for member, one in members.items()}
    top = typer.main.get_command(_cli.app)
    commands = {"tilewright": top, **top.commands}
    yield "commands", {name: " ".join(map(usage_of, one.params)) for name, one in commands.items()}


def promised():
    listing = configparser.ConfigParser(delimiters=[":"], interpolation=None)
    listing.optionxform = str
    listing.read(Path(__file__).with_name("api.ini"), "utf-8")
    return {
        f"[{section}] {name}: {' '.join(value.split())}"
        for section in listing.sections()
        for names, value in listing[section].items()
        for name in names.split()
    }


def test_the_api_is_the_listed_one():
    listed = promised()
    actual = {
        f"[{section}] {name}: {value}"
        for section, entries in offered()
        for name, value in entries.items()
    }
    assert sorted(listed - actual) == [], "users rely on these"
    assert sorted(actual - listed) == [], "list these in api.ini, or make them private"


@pytest.mark.parametrize("name", MODULES)
def test_nothing_else_looks_public(name):
    module = importlib.import_module(name)
    visible = {key for key in vars(module) if not key.startswith("_")}
    assert {key for key in visible if f"{name}.{key}" not in MODULES} <= set(module.__all__)


def test_pickles_find_the_operators():
    older = {"elementwise": "add", "layout": "to_nz", "math": "silu", "matmul": "matmul"}
    older |= {"norm": "softmax", "quant": "swiglu", "reduce": "sum"}
    for module, op in older.items():
        assert pickle.loads(f"ctilewright._{module}\n{op}\n.".encode()) is getattr(tw, op)
    assert pickle.dumps(tw.silu, 0).startswith(b"ctilewright\nsilu\n")

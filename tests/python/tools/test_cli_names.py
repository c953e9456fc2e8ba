"""A name stays text in output, errors, tables and plots."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from cli_support import cli, refusal, succeed, sum_case, tiling, workload

from tilewright import _cli

pytestmark = pytest.mark.usefixtures("in_scratch")

NAMES = {
    "a\npassed": r"a\npassed",
    "\x1b[2J\x9b\r": r"\x1b[2J\x9b\r",
    "\u202eab\u2028\uffff": r"\u202eab\u2028\uffff",
    "caf\udce9": r"caf\xe9",
    ":smile: [red]$^$ <&\\": ":smile: [red]$^$ <&\\",
    "权重 é": "权重 é",
}
each_name = pytest.mark.parametrize(("name", "shown"), NAMES.items(), ids=range(len(NAMES)))


def assert_shown(text, shown):
    assert shown in text
    assert text.replace("\n", "").isprintable()


def assert_drawn(shown):
    ElementTree.parse("plot.svg")
    assert shown.replace("&", "&amp;").replace("<", "&lt;") in Path("plot.svg").read_text("utf-8")


@each_name
def test_names_of_files(name, shown):
    assert refusal("check", [name]) == f"{shown}: No such file or directory"
    Path(f"{name}.json").write_text(json.dumps(tiling()))
    assert succeed("check", [f"{name}.json"]).startswith(f"{shown}.json: no rule is broken\n")
    Path(f"{name}.json").write_text(json.dumps(sum_case()))
    assert_shown(succeed("golden sum --cases", [f"{name}.json", "-o", name]), f"to {shown}\n")
    assert_shown(succeed("verify", [name, name]), f"{shown}/case_001")
    Path(f"{name}.cu").write_text("__global__ void f(float* x) { x[0] = __expf(x[0]); }")
    assert_shown(succeed("audit", [f"{name}.cu"]), f"{shown}.cu:1: ")


@each_name
def test_names_of_tensors(name, shown):
    Path("folder").mkdir()
    np.save(f"folder/{name}.npy", np.ones(4, np.float32))
    result = cli("verify folder folder --plot plot.svg")
    assert (result.status, result.err) == (0, "")
    assert_shown(result.out, f"{shown}: passed")
    assert_drawn(shown)


@each_name
@pytest.mark.filterwarnings("error")
def test_names_of_workloads(name, shown):
    listed = [workload(id=name), workload(id=f"other {name}", op="conv")]
    Path("list.json").write_text(json.dumps(listed))
    printed = succeed("bench --no-peers --workloads list.json --plot plot.svg")
    assert_shown(printed, f" {shown} ")
    assert_shown(printed, f"operator: other {shown}.")
    assert_drawn(shown)
    report = json.loads(succeed("bench --no-peers --workloads list.json --json"))
    assert report["results"][0]["id"] == name


@pytest.mark.filterwarnings("error")
def test_a_long_name_hides_no_result():
    Path("list.json").write_text(json.dumps([workload(id="n" * 2000)]))
    printed = succeed("bench --no-peers --workloads list.json --plot plot.png")
    assert re.search("n{2000} +ok +1.00 ", printed)


def test_keys_and_values_that_are_echoed():
    name, shown = "a\n\x1b[2J", r"a\n\x1b[2J"
    plan = tiling()
    plan["allocations"].append(plan["allocations"][0] | {"name": name, "bytes": 1})
    Path("tiling.json").write_text(json.dumps(plan))
    assert_shown(cli("check tiling.json").out, f"the size of {shown}")
    Path("tiling.json").write_text(json.dumps(plan | {"tiling": {name: "one"}}))
    assert_shown(refusal("check tiling.json"), f"tiling.{shown} must be")
    Path("list.json").write_text(json.dumps([workload(dtype=name)]))
    assert_shown(refusal("bench --workloads list.json"), shown)


@each_name
def test_words_that_are_echoed(name, shown):
    assert_shown(refusal("plan exp float32:4 --target", [name]), shown)
    assert_shown(refusal("plan cast float32:4", [f"dtype={name.replace(':', '')}"]), shown[-3:])
    usage = cli("check one", [name])
    assert usage.status == 2
    assert_shown(usage.err, "extra argument")


def test_no_command_prints_by_itself():
    printing = re.compile(r"\b(echo|secho)\(|(?<!console\.)\bprint\(|sys\.std(out|err)\.write")
    sources = Path(_cli.__file__).parent.glob("*.py")
    assert [path.name for path in sources if printing.search(path.read_text())] == ["output.py"]

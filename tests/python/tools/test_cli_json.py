"""Tilings, case lists, workloads and manifests, as people save them and past their limits."""

import json
import shutil
from pathlib import Path

import pytest
from cli_support import files_in, refusal, succeed, sum_case, tiling, workload

import tilewright as tw

pytestmark = pytest.mark.usefixtures("in_scratch", "values")

CASES = [sum_case(), sum_case((3, 5, 7), [0, 2])]
WORKLOADS = [
    workload(),
    workload(id="turn", op="transpose", perm=[1, 0]),
    workload(id="norm", op="var", axes=[0], options={"correction": 1}),
    {"id": "product", "op": "matmul", "m": 3, "n": 4, "k": 5, "batch": 2, "dtype": "float32"},
]
READERS = {
    "tiling.json": "check tiling.json",
    "Sum.json": "golden Sum.json -o made",
    "list.json": "bench --no-peers --json --workloads list.json",
    "golden/manifest.json": "verify golden golden",
}


def pretty(value):
    return json.dumps(value, indent=2)


FORMS = {
    "pretty": lambda value: pretty(value).encode(),
    "bom": lambda value: pretty(value).encode("utf-8-sig"),
    "powershell": lambda value: pretty(value).replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda value: json.dumps(value).encode("utf-16-be"),
    "floats": lambda value: pretty(json.loads(pretty(value), parse_int=float)).encode(),
    "comments": lambda value: pretty(value).replace("\n", ' /* " */ // 注释\r# é\r').encode("gbk"),
    "last comma": lambda value: f"{pretty(value)[:-2]},{pretty(value)[-2:]}".encode(),
}


def result_of(name, data):
    Path(name).write_bytes(data)
    shutil.rmtree("made", ignore_errors=True)
    return succeed(READERS[name]), files_in(Path("made"))


@pytest.fixture
def values():
    succeed("golden sum float32:4x16 axis=1")
    manifest = json.loads(Path("golden/manifest.json").read_text())
    return dict(zip(READERS, [tiling(), CASES, WORKLOADS, manifest], strict=True))


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it(values, name, form):
    value = values[name]
    clean = "\n".join(map(json.dumps, value if isinstance(value, list) else [value]))
    assert result_of(name, FORMS[form](value)) == result_of(name, clean.encode())


def test_nothing_between_two_comments_or_in_a_string_is_dropped():
    first, second = (json.dumps(case | {"note": '\\" /* # ,]'}) for case in CASES)
    Path("Sum.json").write_text(f"/* a */ {first} /* b */\n\ufeff{second}", "utf-8")
    assert "Wrote 2 of 2 cases" in succeed(READERS["Sum.json"])


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 100_000, "nested more than 64 deep"),
        ('{"a":' * 65 + "1" + "}" * 65, "nested more than 64 deep"),
        (" " * (2**24 + 1), "may have up to 16 MiB"),
        ("1" * 100_000, "4300 digits"),
        ('{"shape": [1], "shape": [2]}', "gives the key 'shape' two values"),
        ("{\n'a': 1}", "double quotes: line 2, column 1"),
        ('"' + '\\"' * 500_000, "Unterminated string"),
        ("/* " * 500_000, "broken JSON"),
    ],
    ids=["deep", "nested", "large", "digits", "twice", "quotes", "open string", "open comment"],
)
def test_a_refusal_names_the_cause(name, text, message):
    Path(name).write_text(text)
    told = refusal(READERS[name])
    assert told.startswith(name)
    assert message in told


@pytest.mark.parametrize("size", [16.5, "16", True, 1e300, 10**30, float("nan")])
def test_what_is_no_size(size):
    Path("Sum.json").write_text(json.dumps([sum_case(), sum_case([4, size])]))
    assert refusal(READERS["Sum.json"]).startswith("Sum.json, case 2: x needs")
    Path("list.json").write_text(json.dumps([workload(shape=[4, size])]))
    assert refusal(READERS["list.json"]).startswith('list.json, workload 1: "shape" must be')


@pytest.mark.parametrize("part", [None, "tiling", "buffers"])
def test_a_tiling_with_very_many_keys(part):
    plan = tiling()
    (plan[part] if part else plan).update({f"key{n}": n for n in range(100_000)})
    Path("tiling.json").write_text(json.dumps(plan))
    assert refusal("check tiling.json") == "tiling.json: it has more than 10000 values"


def test_check_plan_reads_as_the_command_does():
    assert tw.check_plan("\ufeff# A comment\n" + pretty(tiling())) == []
    deep = []
    for _ in range(100_000):
        deep = [deep]
    for plan, message in [
        (tiling() | {"more": deep}, "nested more than 64 deep"),
        ("[" * 100_000, "nested more than 64 deep"),
        (tiling() | {"cores": float("nan")}, "not JSON"),
        (pretty(tiling()) * 2, "a second value"),
    ]:
        with pytest.raises(tw.ArgumentError, match=message):
            tw.check_plan(plan)

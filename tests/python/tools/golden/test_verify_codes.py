"""`tilewright verify` lets codes differ as far as ties explain, and exact results not at all."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from cli_support import assert_refused, cli, succeed
from golden_support import FUSED, load, run_kernel

import tilewright as tw

FLOAT8 = "float8_e4m3fn"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def judged(actual, expected, options=""):
    """`expected` is an array or a path."""
    np.save("y.npy", actual)
    if isinstance(expected, np.ndarray):
        np.save("e.npy", expected)
        expected = "e.npy"
    result = cli(f"verify y.npy {expected} --dtype {actual.dtype} --json {options}")
    (record,) = json.loads(result.out)["tensors"]
    assert result.status == (0 if record["passed"] else 1)
    return record


def without_ties(folder):
    """Leaves what a release that wrote no ties would have."""
    fields = json.loads((folder / "manifest.json").read_text())
    for output in fields["outputs"].values():
        del output["ties"]
    (folder / "manifest.json").write_text(json.dumps(fields))
    shutil.rmtree(folder / "ties")


@pytest.fixture(params=["golden", "golden without ties", "codes", "float codes", "unrounded"])
def quantizer(request, here):
    """A quantizer's values before rounding, and what is expected in one of its forms."""
    succeed("golden quantize float32:64x1000 scale=0.05")
    values = load(here / "golden")[1]["x"].astype(float) / 0.05
    if request.param == "golden without ties":
        without_ties(here / "golden")
    plain = {"codes": np.rint(values).astype("i1"), "float codes": np.rint(values)}
    return values, (plain | {"unrounded": values}).get(request.param, "golden")


@pytest.mark.parametrize(
    ("rounding", "share", "bias", "magnitude_bias"),
    [
        (np.floor, 0.5, -0.5, 0),
        (np.ceil, 0.5, 0.5, 0),
        (np.trunc, 0.5, 0, -0.5),
        (lambda v: np.trunc(v + 0.5), 0.49, 0.49, -0.49),
        (lambda v: np.rint(v) + 1, 1, 1, 0.02),
        (lambda v: np.rint(v + np.resize([0.1, -0.1], v.shape)), 0.1, 0, 0),
    ],
)
def test_wrong_rounding_fails_with_its_share_and_bias(
    quantizer, rounding, share, bias, magnitude_bias
):
    values, expected = quantizer
    record = judged(rounding(values).astype("i1"), expected)
    assert not record["passed"]
    got = record["share"], record["bias"], record["magnitude_bias"]
    assert got == pytest.approx((share, bias, magnitude_bias), abs=0.015)


def test_rounding_through_float16_passes(quantizer):
    values, expected = quantizer
    record = judged(np.rint(values.astype("f2")).astype("i1"), expected)
    assert record["passed"]
    assert 100 < record["differing"] <= record["ties_explain"]


def test_plain_rule_lets_every_code_be_off_by_one(quantizer):
    values, expected = quantizer
    codes = np.floor(values).astype("i1")
    for options in ["--codes plain", "--standard cann", "--atol 1"]:
        assert judged(codes, expected, options)["passed"]
    assert not judged(codes, expected, "--standard cann --codes ties")["passed"]
    assert not judged(codes - 1, expected, "--codes plain")["passed"]


def test_report_gives_the_share_and_the_bias():
    expected = np.full(1000, 10, "i1")
    judged(expected - np.resize(np.int8([0, 1]), 1000), expected)
    text = cli("verify y.npy e.npy").out
    for part in ["FAILED", "500 of 1,000 differ (50%)", "bias -0.5 codes", "ties explain up to 24"]:
        assert part in text


def test_small_tensor_may_have_a_tie_but_not_truncate():
    values = np.array([2.5, -7.8, 30.7, 11.9, -3.6, 0.2])
    for expected in (values, np.rint(values).astype("i1")):
        assert judged(np.int8([3, -8, 31, 12, -4, 0]), expected)["passed"]
        assert not judged(values.astype("i1"), expected)["passed"]


def test_one_code_away_from_any_tie_is_found(here):
    succeed("golden quantize float32:40x50 scale=0.05 --layout nz --format npz")
    succeed("golden quantize float32:40x50 scale=0.05 -o flat")
    _, inputs, expected = load(here / "flat")
    index = np.unravel_index(np.argmin(abs(inputs["x"] / 0.05 - 7.2)), (40, 50))
    expected["y"][index] = 8
    record = judged(tw.to_nz(expected["y"]), "golden")
    assert (record["passed"], tuple(record["first_unexplained"])) == (False, index)


def test_exact_ties_may_all_go_the_other_way(here):
    succeed("golden quantize bfloat16:64x100 scale=0.03125")
    values = load(here / "golden")[1]["x"].astype(float) * 32
    ties_down = np.ceil(values - 0.5).clip(-128, 127).astype("i1")
    assert judged(ties_down, "golden")["passed"]
    halves = np.arange(-100, 100) / 2
    record = judged(np.ceil(halves).astype("i1"), halves)
    assert (record["passed"], record["share"]) == (True, 0.25)


def test_half_of_the_peak_is_a_tie_in_plain_files():
    expected = np.resize(np.int8([127, 64, 0, -64]), 4000)
    assert judged(np.resize(np.int8([127, 63, 0, -63]), 4000), expected)["passed"]


@pytest.mark.parametrize("is_rounded", [False, True])
def test_int16_codes(random, is_rounded):
    values = random.uniform(-32000, 32000, 50_000)
    expected = np.rint(values).astype("i2") if is_rounded else values
    record = judged(np.rint(values.astype("f4") / 3 * 3).astype("i2"), expected)
    assert (record["passed"], record["differing"] > 0) == (True, True)
    assert not judged(values.astype("i2"), expected)["passed"]


@pytest.mark.parametrize("is_rounded", [False, True])
def test_float8_codes(random, is_rounded):
    values = random.standard_normal(50_000) * 10.0 ** random.uniform(-3, 2, 50_000)
    codes = tw.cast(values, FLOAT8)
    expected = codes if is_rounded else values
    record = judged(tw.cast(values.astype("f2"), FLOAT8), expected)
    assert (record["passed"], record["differing"] > 0) == (True, True)
    truncated = (codes.view("u1") - (abs(codes.astype(float)) > abs(values))).view(FLOAT8)
    record = judged(truncated, expected)
    assert not record["passed"]
    assert record["magnitude_bias"] == pytest.approx(-record["share"])


@pytest.mark.parametrize("code", [16, 18])
def test_float8_value_a_last_place_from_a_tie_may_go_either_way(code):
    values = np.nextafter(17.0, [0, 17, 99])
    assert judged(np.full(3, code, FLOAT8), values)["passed"]


@pytest.mark.parametrize("has_ties", [True, False])
@pytest.mark.parametrize("options", ["", "gate=even clamp=7 alpha=1.702 linear_bias=1"])
def test_strict_and_ascend_arithmetic_pass_against_each_other(here, options, has_ties):
    succeed(f"golden {FUSED} {options} -o float64")
    succeed(f"golden {FUSED} {options} -o ascend --arithmetic ascend")
    run_kernel(here / "float64", here / "mine")
    for name in [] if has_ties else ["float64", "ascend"]:
        without_ties(here / name)
    for pair in ["mine ascend", "ascend float64", "float64 ascend"]:
        y, _ = json.loads(succeed(f"verify {pair} --json"))["tensors"]
        assert (y["differing"] > 0, y["ties_known"]) == (True, has_ties)


@pytest.mark.parametrize(
    "call",
    [
        "transpose int8:9x40",
        "transpose float16:9x40",
        f"to_nz {FLOAT8}:16x32",
        "cast float32:90 dtype=int16",
        "cast float32:90 dtype=bfloat16",
        "take int8:7 int64:50",
        "add int16:90 int16:90",
        "max int8:9x40 axis=0",
        "min float32:9x40 axis=0",
        "nextafter float32:90 b=1.0",
        "abs bfloat16:90",
    ],
)
def test_exact_operator_allows_no_last_place(here, call):
    assert ", exact" in succeed(f"golden {call}")
    run_kernel(here / "golden", here / "mine")
    y = np.load("mine/y.npy").view(load(here / "golden")[0]["outputs"]["y"]["dtype"])
    assert judged(y, "golden")["passed"]
    y.reshape(-1).view(f"u{y.itemsize}")[3] ^= 1
    record = judged(y, "golden")
    assert (record["passed"], record["criterion"], record["differing"]) == (False, "exact", 1)
    for options in ["--atol 4", "--codes plain"]:
        assert judged(y, "golden", options)["passed"]


def test_narrower_integers_get_no_allowance(here):
    succeed("golden argmax float32:9x40 axis=1")
    indices = load(here / "golden")[2]["y"].astype("i2")
    indices[0] += 1
    assert not judged(indices, "golden")["passed"]


def test_what_was_not_compared_is_told():
    np.save("empty.npy", np.empty((0, 4)))
    Path("empty.bin").touch()
    assert "float16 [0, 4]" in succeed("verify empty.bin empty.npy --dtype float16")
    assert_refused("verify empty.bin empty.bin --dtype float16", "a raw file needs --shape")
    succeed("golden exp float32:4")
    assert "the expected file itself" in succeed("verify golden/expected golden")

"""`tilewright verify`: its verdicts, the files that it reads, and those that it refuses."""

import itertools
import json
import pickle
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from cli_support import assert_refused, cli, succeed
from golden_support import FUSED, peak_memory, run_kernel
from matplotlib.image import imread
from safetensors.numpy import save_file

import tilewright as tw
from tilewright._golden import reorder, verdict

FORMATS = ["npy", "npz", "safetensors", "bin"]
FLOATS = ["float16", "bfloat16", "float32", "float64", "float8_e4m3fn"]
ONES = np.ones((30, 40), np.float32)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(verdict, "CHUNK", 64)
    return tmp_path


def save(name, array, key="y"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    match path.suffix:
        case ".npy":
            np.save(path, array)
        case ".npz":
            np.savez_compressed(path, before=np.arange(3), **{key: array})
        case ".safetensors":
            others = {"a": np.arange(3), "z": np.ones(3, bool), "e": np.ones(3, "float8_e5m2")}
            save_file(others | {key: array}, path)
        case ".bin":
            array.tofile(path)
    return path


def judged(words):
    result = cli(f"verify {words} --json")
    assert not result.err
    report = json.loads(result.out, parse_constant=pytest.fail)
    assert result.status == (0 if report["passed"] else 1)
    return report["tensors"]


def assert_as_whole(record, whole):
    for name in ["passed", "criterion", "mare", "max_abs_error", "max_ulp_error"]:
        assert record[name] == getattr(whole, name), name
    assert record["special_mismatches"] == whole.special_mismatches
    assert record["mere"] == pytest.approx(whole.mere, rel=1e-12, abs=0)
    if whole.max_ulp_error or whole.special_mismatches:
        assert tuple(record["worst"][0]["index"]) == whole.worst_index


@pytest.mark.parametrize("dtype", [*FLOATS, "int8", "int16", "int32", "uint8"])
def test_chunks_give_the_verdict_of_the_whole(random, dtype):
    expected = random.integers(1, 100, (7, 45)).astype(float)
    save("e.npy", expected)
    rules = [(1, "tight", 0), (2, "tight", 0), (1, "cann", 0), (3, "cann", 2.5)]
    verdicts = set()
    for (tier, standard, atol), power in itertools.product(rules, [-15, -12, -9, -6, -3]):
        actual = np.asarray(expected * (1 + 2.0**power * random.random(expected.shape)), dtype)
        if dtype in FLOATS and power == -15 and tier == 2:
            actual[5, 3] = np.nan
        save("a.npy", actual)
        options = f"--dtype {dtype} --tier {tier} --standard {standard} --atol {atol} --codes plain"
        whole = tw.compare(actual, expected, tier=tier, standard=standard, atol=atol)
        assert_as_whole(*judged(f"a.npy e.npy {options}"), whole)
        verdicts.add(whole.passed)
    assert verdicts == {False, True}


@pytest.mark.parametrize(("wrong", "passes"), [(64, True), (1100, False)])
def test_mere_is_of_the_whole_and_not_of_a_chunk(wrong, passes):
    actual = ONES.copy()
    actual.flat[:wrong] += 1.5 * 2**-13
    (record,) = judged(f"{save('a.npy', actual)} {save('e.npy', ONES)}")
    assert (record["passed"], record["differing"]) == (passes, wrong)
    assert_as_whole(record, tw.compare(actual, ONES))


def test_worst_elements_are_in_order_within_and_across_chunks():
    actual = ONES.copy()
    errors = {(29, 39): np.inf, (0, 7): 9, (0, 2): 5, (20, 0): 5, (0, 3): 2, (11, 1): 1.5}
    for index, value in errors.items():
        actual[index] = value
    words = f"{save('a.npy', actual)} {save('e.npy', ONES)}"
    for count in (0, 3, 50):
        (record,) = judged(f"{words} --worst {count}")
        assert [tuple(one["index"]) for one in record["worst"]] == list(errors)[:count]
    assert record["worst"][0]["actual"] == "inf"
    text = cli(f"verify {words}").out
    for part in ["FAILED", "MERE 0.0146", "MARE 8", "1 mismatched", "at [0, 7] got 9, expected 1"]:
        assert part in text


def test_large_integers_are_told_apart():
    large = np.array([2**62])
    (record,) = judged(f"{save('a.npy', large + 1)} {save('e.npy', large)}")
    assert (record["passed"], record["differing"]) == (False, 1)
    assert record["worst"][0]["actual"] == 2**62 + 1


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float16", "int8", "bool"])
@pytest.mark.parametrize("shape", [(3, 5, 11), (), (0, 4)], ids=str)
def test_formats(random, suffix, dtype, shape):
    actual, expected = (np.asarray(random.integers(0, 9, shape)).astype(dtype) for _ in "ae")
    options = f"--only y --dtype {dtype} --shape={'x'.join(map(str, shape))}"
    words = f"{save(f'a/y.{suffix}', actual)} {save(f'e/y.{suffix}', expected)} {options}"
    assert_as_whole(*judged(f"{words} --codes plain"), tw.compare(actual, expected))


def test_actuals_dtype_selects_the_rule(random):
    expected = random.standard_normal((9, 40))
    save("e.npy", expected), save("e.bin", expected)
    half = expected.astype("float16")
    save("half.npy", half), save("half.bin", half), save("wide.npy", half.astype("float32"))
    save("bits.npy", expected.astype("bfloat16").view("int16"))
    succeed("verify half.npy e.npy")
    succeed("verify half.npy e.bin --expected-dtype float64")
    succeed("verify half.bin e.npy --dtype float16")
    succeed("verify half.bin e.bin --dtype float16 --expected-dtype float64 --shape 9,40")
    succeed("verify bits.npy e.npy --dtype bfloat16")
    assert cli("verify wide.npy e.npy").status == 1


@pytest.mark.parametrize("suffix", ["npy", "npz"])
@pytest.mark.parametrize("shape", [(37, 29), (3, 100), (100, 2), (2, 3, 5, 7), (11, 1, 4, 9)])
def test_fortran_order_and_big_endian(monkeypatch, suffix, shape):
    monkeypatch.setattr(reorder, "_RUN", 8)
    expected = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    actual = np.asfortranarray(expected.astype(">i4"))
    (record,) = judged(f"{save(f'a.{suffix}', actual)} {save('y.npy', expected)}")
    assert (record["passed"], record["elements"]) == (True, expected.size)


def test_plain_folders_pair_by_name():
    for name in ["e/y.npy", "e/deep/z.npy", "e/w.npy", "a/y.bin", "a/extra.npy"]:
        save(name, ONES)
    save("a/deep/all.safetensors", ONES * 2, key="z")
    Path("a/._y.npy").write_text("macOS")
    records = {one["name"]: one for one in judged("a e --dtype y=float32")}
    assert {name: one["passed"] for name, one in records.items()} == {
        "deep/z": False,
        "w": False,
        "y": True,
    }
    assert (records["w"]["actual"], records["deep/z"]["mare"]) == (None, pytest.approx(1))
    assert "extra.npy: ignored" in succeed("verify a e --dtype float32 --only y")
    save("a/y.npy", ONES)
    assert_refused("verify a e", "both a/y.bin and a/y.npy are y")


def test_missing_output_is_never_a_pass(here):
    succeed(f"golden {FUSED}")
    run_kernel(here / "golden", here / "mine")
    (here / "mine/scale.npy").unlink()
    for actual in ["mine", "mine/y.npy"]:
        result = cli(f"verify {actual} golden")
        assert (result.status, "scale: FAILED: it is missing" in result.out) == (1, True)
    succeed("verify mine/y.npy golden --only y")
    assert_refused("verify mine golden --only z", "--only z: golden has y, scale")
    assert_refused("verify golden/inputs golden", "every output is missing")
    (here / "mine/y.npy").rename("golden/y.npy")
    assert_refused("verify mine golden", "mine: holds no tensors")
    assert_refused("verify golden golden", "golden/y.npy: lies in the golden folder")


VERSION_1 = """{
  "format": "tilewright-golden", "version": 1, "tilewright": "0.1.0",
  "op": "var_mean", "options": {"axis": 2}, "seed": 0, "arithmetic": "float64", "tier": 2,
  "inputs": {"x": {"dtype": "float32", "shape": [1, 2, 9], "layout": "nd", "file": "inputs/x.bin"}},
  "outputs": {
    "var": {"dtype": "bfloat16", "shape": [1, 2], "layout": "nz", "stored_shape": [1, 1, 16, 16],
            "expected": {"file": "expected/var.bin", "dtype": "float64"}, "bound": null},
    "mean": {"dtype": "float32", "shape": [1, 2], "layout": "nd", "a later key": 0,
             "expected": {"file": "expected/mean.bin", "dtype": "float64"},
             "bound": {"file": "bounds/mean.bin", "dtype": "float64"}}}}"""
LIST_1 = '{"format": "tilewright-golden", "version": 1, "list": "a.json", "cases": ["case_007"]}'


@pytest.fixture
def version_1(here):
    """Never change this: it stands for the folders that users keep."""
    for name, data in {
        "old/manifest.json": LIST_1.encode(),
        "old/case_007/manifest.json": VERSION_1.encode(),
        "old/case_007/expected/var.bin": struct.pack("<256d", 1.5, 3, *[0] * 254),
        "old/case_007/expected/mean.bin": struct.pack("<2d", 1e-9, 2),
        "old/case_007/bounds/mean.bin": struct.pack("<2d", 1e-5, 0),
        "mine/case_007/var.bin": struct.pack("<256H", 0x3FC0, 0x4040, *[0xFFFF] * 254),
        "mine/case_007/mean.bin": struct.pack("<2f", 2e-6, 2.001),
    }.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_bytes(data)
    return here / "old/case_007"


@pytest.mark.usefixtures("version_1")
def test_version_1_opens_with_its_bounds_dtypes_shapes_and_tier():
    var, mean = judged("mine old")
    assert (var["name"], var["dtype"], var["elements"]) == ("case_007/var", "bfloat16", 2)
    assert (var["passed"], var["differing"], mean["passed"], mean["tier"]) == (True, 0, True, 2)
    assert mean["mare"] == pytest.approx(0.0005, rel=1e-3)
    succeed("verify mine/case_007/mean.bin old/case_007/expected/mean.bin")
    succeed("verify mine/case_007 old/case_007/expected")
    assert cli("verify mine old --atol 0").status == cli("verify mine old --tier 1").status == 1


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "has version 2 of the format"),
        ('"version": 1', '"version": "1"', '"version" must be'),
        ("}}}}", "}}", "broken JSON"),
        ("tilewright-golden", "other", "missing, or not a golden manifest"),
        ('"outputs": {', '"outputs": {}, "were": {', '"outputs" of the call must be'),
        ('"bfloat16"', '["int4"]', '"dtype" of var must be'),
        ('[1, 2], "layout": "nz"', '[2], "layout": "nz"', "var needs two axes"),
        ('"layout": "nz"', '"layout": "zz"', '"layout" of var must be'),
        ("expected/var.bin", "../../mine/case_007/var.bin", '"file" of var must be'),
    ],
)
def test_bad_manifest(version_1, old, new, message):
    (version_1 / "manifest.json").write_text(VERSION_1.replace(old, new))
    assert_refused("verify mine old", f"old/case_007/manifest.json: {message}")


def test_damaged_golden_folder(version_1):
    save("mine/case_007/mean.npy", np.ones((1, 2), "int32"))
    assert_refused("verify mine/case_007/mean.npy old/case_007", "dtype int32, but mean is float32")
    Path("mine/case_007/mean.npy").unlink()
    (version_1 / "bounds/mean.bin").write_bytes(struct.pack("<2d", -1, 0))
    assert_refused("verify mine old", "bounds/mean.bin: a bound is negative")
    (version_1 / "bounds/mean.bin").unlink()
    assert_refused("verify mine old", "bounds/mean.bin: No such file")


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("kept", [0, 5, 40, -1])
def test_truncated_file(suffix, kept):
    path = save(f"cut.{suffix}", ONES)
    path.write_bytes(path.read_bytes()[:kept])
    save("y.npy", ONES)
    for pair in [f"{path} y.npy", f"y.npy {path}"]:
        assert_refused(f"verify {pair} --dtype float32", f"{path}: truncated")


def test_damage_within_an_archive():
    np.savez("a.npz", y=np.ones((100, 100), "float32"))
    data = bytearray(Path("a.npz").read_bytes())
    data[30_000] ^= 1  # Within the tolerance, so that only the checksum can tell.
    Path("a.npz").write_bytes(data)
    assert_refused(f"verify a.npz {save('y.npy', np.ones((100, 100)))}", "a.npz[y]: ", "CRC")
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("y.npy", Path("y.npy").read_bytes()[:-4])
    assert_refused("verify a.npz y.npy", "a.npz[y]: truncated")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled():
    save("y.npy", ONES)
    Path("plain.npy").write_bytes(pickle.dumps(Trap()))
    assert_refused("verify plain.npy y.npy", "plain.npy: is pickled, and so is never loaded")
    for name in ["a.npy", "a.npz"]:
        assert_refused(f"verify {save(name, np.array([Trap()]))} y.npy", name, "pickled")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("name", "array", "options", "message"),
    [
        ("a.npy", ONES.T.copy(), "", "a.npy: has the shape [40, 30], but y.npy has [30, 40]"),
        ("a.npy", ONES, "--shape 40x30", "a.npy: holds float32 [30, 40], but --shape says"),
        ("a.npy", ONES, "--dtype float16", "a.npy: holds float32 [30, 40], but --dtype says"),
        ("a.npy", ONES, "--expected-dtype float64", "y.npy: holds float32"),
        ("a.npy", ONES, "--dtype z=float32", "--dtype names z"),
        ("a.npy", ONES, "--dtype half", "a dtype must be one of"),
        ("a.npy", ONES, "--shape 3x-1", "--shape must be"),
        ("a.npy", ONES, "--atol nan", "--atol must be"),
        ("a.npy", ONES, "--plot y.npy", "y.npy: a plot must end in"),
        ("a.npy", ONES, "--plot no/p.png", "there is no folder no"),
        ("a.npy", ONES.astype("bfloat16"), "", "pass --dtype bfloat16"),
        ("a.npy", ONES.astype("bfloat16"), "--dtype float16", "saves bfloat16, not float16"),
        ("a.npy", ONES.astype("complex64"), "", "a.npy: the dtype complex64 can't be judged"),
        ("a.npy", ONES.astype("U1"), "", "a.npy: the dtype"),
        ("a.safetensors", ONES.astype("float8_e5m2"), "", "[y]: the dtype F8_E5M2 can't be"),
        ("a.bin", ONES, "", "a.bin: a raw file needs --dtype"),
        ("a.bin", ONES, "--dtype float16", "a.bin: too long, or of another dtype or shape"),
        ("a.bin", ONES, "--dtype float32 --shape 1200", "a.bin: has the shape [1200]"),
        ("absent.pt", None, "", "absent.pt: No such file"),
        (__file__, None, "", "a tensor file must end in"),
    ],
)
def test_unusable_input(name, array, options, message):
    assert_refused(f"verify {save(name, array)} {save('y.npy', ONES)} {options}", message)


def test_plot_shows_one_wrong_element_where_it_is(monkeypatch):
    monkeypatch.setattr(verdict, "CHUNK", 1 << 15)
    expected = np.zeros((500, 700), "int8")
    save("e.npy", expected)
    places = []
    for index in [(0, 0), (499, 699)]:
        actual = expected.copy()
        actual[index] = 2
        assert cli(f"verify {save('a.npy', actual)} e.npy --plot p.png").status == 1
        above_legend = np.rint(imread("p.png")[:-50, :, :3] * 255)
        places.append(np.argwhere((above_legend == [0xE6, 0x55, 0x0D]).all(-1)))
        assert 4 <= len(places[-1]) < 50
    assert (places[1].mean(0) - places[0].mean(0) > [200, 500]).all()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("names", [("a.npz", "y.safetensors"), ("fortran.npy", "y.bin")])
def test_memory_is_bounded(names):
    large = np.zeros((6000, 6000), "int64")  # 288 MB.
    for name in names:
        save(name, large.T if name == "fortran.npy" else large)
    out, peak = peak_memory(f"verify {' '.join(names)} --dtype int64 --only y")
    for name in names:
        Path(name).unlink()
    assert "0 of 36,000,000 differ" in out
    assert peak < large.nbytes / 2

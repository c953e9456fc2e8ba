"""RoPE and its table."""

import numpy as np
import pytest
import transformers
from support import FLOATS, LAYOUTS, assert_same_bits, normal, ones, refused, to_numpy
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

import tilewright as tw

ORIGINAL = {"original_max_position_embeddings": 1024}
LONGROPE = ORIGINAL | {
    "rope_type": "longrope",
    "short_factor": np.linspace(1, 2, 32).tolist(),
    "long_factor": np.linspace(1, 30, 32).tolist(),
}
SCALINGS = [
    {"rope_type": "linear", "factor": 4.0},
    ORIGINAL
    | {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    ORIGINAL | {"rope_type": "yarn", "factor": 4.0},
    ORIGINAL
    | {"rope_type": "yarn", "factor": 4.0, "truncate": False, "beta_fast": 16.0, "beta_slow": 2.0},
    ORIGINAL | {"rope_type": "yarn", "factor": 4.0, "mscale": 0.7, "mscale_all_dim": 1.1},
    ORIGINAL | {"rope_type": "yarn", "factor": 4.0, "attention_factor": 0.9},
    LONGROPE,
    LONGROPE | {"factor": 32.0},
]


@pytest.mark.parametrize("base", [10.0, 1e4, 5e5, 1e9])
def test_the_table_is_rounded_once(base):
    angles = np.arange(131072)[:, None] * base ** -(np.arange(48) / 48)
    expected = np.concatenate([np.cos(angles), np.sin(angles)], 1)
    assert abs(tw.rope_table(131072, 96, base=base) - expected).max() < 2**-25 + 1e-9


def test_frequencies_keep_their_bits():
    cosine, sine = tw.rope_table(30_001, 4, base=100.0)[-1, 1::2]
    assert (cosine, sine) == (np.float32(np.cos(3000.0)), np.float32(np.sin(3000.0)))


@pytest.mark.parametrize("scaling", SCALINGS, ids=lambda each: each["rope_type"])
def test_scalings_are_those_of_transformers(scaling):
    parameters = scaling | {"rope_theta": 5e4}
    config = transformers.LlamaConfig(
        head_dim=64, max_position_embeddings=4096, rope_parameters=dict(parameters)
    )
    frequencies, gain = ROPE_INIT_FUNCTIONS[scaling["rope_type"]](config, "cpu", seq_len=4096)
    table = tw.rope_table(4096, 64, scaling=parameters).astype("float64")
    np.testing.assert_allclose(np.arctan2(table[1, 32:], table[1, :32]), frequencies, rtol=2e-6)
    np.testing.assert_allclose(np.hypot(table[:, 32:], table[:, :32]), gain, rtol=2e-7)


def test_a_given_attention_factor_is_honoured():
    table = tw.rope_table(4, 64, scaling={"type": "yarn", "factor": 16, "attention_factor": 1})
    assert (table[0, :32] == 1).all()


def test_longrope_chooses_once_for_a_table():
    for length, name in [(1024, "short_factor"), (1025, "long_factor")]:
        cosines, sines = np.split(tw.rope_table(length, 64, scaling=LONGROPE)[1], 2)
        np.testing.assert_allclose(
            np.arctan2(sines, cosines) * LONGROPE[name], 1e4 ** -(np.arange(32) / 32), rtol=1e-6
        )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rotary_dim": 7}, "rotary_dim must be even, and from 2 to 256, got 7"),
        ({"length": 2**40}, "length must be from 0 to"),
        ({"base": float("nan")}, "base must be from 1e-30 to 1e30, got nan"),
        (
            {"scaling": {"rope_type": "dynamic", "factor": 2}},
            "rope_type must be one of default, linear",
        ),
        ({"scaling": {"factor": 2}}, "scaling of type 'default' has no use for 'factor'"),
        (
            {"scaling": {"type": "linear", "factor": 2, "mrope_section": [1]}},
            "no use for 'mrope_section'",
        ),
        ({"scaling": {"type": "linear"}}, "factor must be given for this scaling"),
        (
            {"scaling": {"type": "llama3", "factor": 8}},
            "original_max_position_embeddings must be given",
        ),
        ({"scaling": LONGROPE}, "short_factor must have 4 numbers, one for each pair, got 32"),
        ({"scaling": {"rope_theta": 5e5}, "base": 1e6}, "base and scaling's rope_theta must agree"),
    ],
)
def test_tables_that_cannot_be(changes, message):
    with refused(message):
        tw.rope_table(**{"length": 16, "rotary_dim": 8} | changes)


@pytest.mark.parametrize(("interleaved", "expected"), [(True, [0, 1, 0, 0]), (False, [0, 0, 1, 0])])
def test_pairing(run, interleaved, expected):
    x, quarter_turn = np.float32([[[1, 0, 0, 0]]]), np.float32([[0, 0, 1, 1]])
    assert (
        run(tw.rope, x, quarter_turn, np.array([0]), interleaved=interleaved).ravel().tolist()
        == expected
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(
    ("channels", "rotary_dim"), [(2, 2), (64, 64), (80, 32), (96, 96), (131, 70), (256, 256)]
)
def test_against_float64(run, random, dtype, interleaved, channels, rotary_dim):
    x, table = normal(random, (2, 19, 3, channels), dtype), tw.rope_table(900, rotary_dim)
    positions = random.integers(0, 900, (2, 19))
    y = run.check(tw.rope, x, table, positions, interleaved=interleaved)
    assert_same_bits(y[..., rotary_dim:], x[..., rotary_dim:])
    assert_same_bits(y, tw.rope(x, table, positions, interleaved=interleaved))
    for arrange in LAYOUTS.values():
        assert_same_bits(
            run(tw.rope, *map(arrange, (x, table, positions)), interleaved=interleaved), y
        )
    placed = run.place(x.copy())
    tw.rope(placed, run.place(table), run.place(positions), interleaved=interleaved, out=placed)
    assert_same_bits(to_numpy(placed), y)


@pytest.mark.parametrize("channels", [4, 64])
@pytest.mark.parametrize("position", [-1, 5, 2**40])
def test_a_position_outside_the_table(run, position, channels):
    arguments = ones(2, 1, channels), tw.rope_table(5, channels), np.array([0, position])
    if run.device == "cpu":
        with refused(
            f"rope: positions must be from 0 to 4, the table's last row, got {position} for token 1"
        ):
            tw.rope(*arguments)
    else:
        assert np.isnan(run(tw.rope, *arguments)).all((1, 2)).tolist() == [False, True]


def test_refusals():
    table, positions = tw.rope_table(5, 8), np.arange(3)
    with refused("rope: x must have shape [..., T, H, D], got [3, 8]"):
        tw.rope(ones(3, 8), table, positions)
    with refused(
        "rope: table must have shape [length, rotary_dim], with an even rotary_dim from 2"
    ):
        tw.rope(ones(3, 1, 4), table, positions)
    with refused("rope: positions must broadcast to the tokens' shape [2, 4], got [3]"):
        tw.rope(ones(2, 4, 1, 8), table, positions)

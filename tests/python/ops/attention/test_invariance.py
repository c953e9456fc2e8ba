"""A query's result depends on its own sequence, and on nothing else about the call."""

from itertools import pairwise

import numpy as np
import pytest
from attention_support import EDGES, KV_DTYPES, Paged, Sequence, dense, padded
from hypothesis import given
from hypothesis import strategies as st
from support import FLOATS, assert_same_bits, normal, seeded

import tilewright as tw

pytestmark = pytest.mark.parametrize("kv_dtype", KV_DTYPES)

lengths = st.sampled_from(EDGES) | st.integers(1, 1700)
seeds = st.integers(0, 2**32).map(np.random.default_rng)
page_sizes = st.sampled_from([16, 32, 48, 64, 128, 256])


@st.composite
def models(draw):
    """The sizes that `Sequence.draw` takes, and a call's options."""
    kv_heads, group = draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 3, 4, 7, 20]))
    sizes = {
        "heads": kv_heads * group,
        "kv_heads": kv_heads,
        "channels": draw(st.sampled_from([8, 20, 64, 80, 96, 128, 128, 192, 256])),
        "dtype": draw(st.sampled_from(FLOATS)),
    }
    options = {
        "causal": True,
        "window": draw(st.none() | lengths),
        "softcap": draw(st.sampled_from([None, None, 4.0])),
        "sinks": draw(st.none() | seeds.map(lambda random: normal(random, sizes["heads"]) + 3)),
    }
    return sizes, options


@seeded(20)
@given(models(), lengths, seeds, page_sizes)
def test_prefilled_in_chunks_or_decoded(device, kv_dtype, model, keys, random, page_size):
    sizes, options = model
    whole = Sequence.draw(random, min(keys, 2000 // sizes["heads"]), keys, **sizes)
    expected = dense(device, whole, kv_dtype=kv_dtype, **options)
    count = len(whole.q)
    ends = np.unique([0, count, *random.integers(0, count, 3)])
    singles = {count - 1, *(edge - 1 - keys + count for edge in EDGES)} & set(range(count))
    paged = Paged(device, [whole], kv_dtype, page_size)
    for first, end in [*pairwise(ends), *((one, one + 1) for one in singles)]:
        part = whole.chunk(first, end)
        assert_same_bits(dense(device, part, kv_dtype=kv_dtype, **options), expected[first:end])
        paged.sequences = [part]
        assert_same_bits(paged.attend(**options)[0], expected[first:end])


def test_every_edge(device, random, kv_dtype):
    """One batch decodes a token at each length up to past the third segment."""
    whole = Sequence.draw(random, 1600, 1600, 2, 1, 32)
    paged = Paged(device, [whole], kv_dtype)
    (expected,) = paged.attend(causal=True)
    steps = {
        "page_table": np.repeat(paged.table, 1600, 0),
        "q_lengths": np.ones(1600, np.int32),
        "kv_lengths": np.arange(1, 1601),
    }
    assert_same_bits(paged.run(tw.paged_attention, **paged.arguments() | steps), expected)


@seeded(20)
@given(
    models(),
    st.lists(
        st.tuples(st.sampled_from([0, 1, 1, 1, 2, 5, 40, 150]), st.just(0) | lengths),
        min_size=2,
        max_size=5,
    ),
    seeds,
    page_sizes,
    st.booleans(),
)
def test_alone_or_in_a_batch(device, kv_dtype, model, counts, random, page_size, causal):
    sizes, options = model
    options = options | {"causal": causal}
    sequences = [Sequence.draw(random, *each, **sizes) for each in counts]
    alone = [dense(device, one, kv_dtype=kv_dtype, **options) for one in sequences]
    starts = random.integers(0, 200, len(counts))
    assert_same_bits(
        tuple(padded(device, sequences, starts, kv_dtype=kv_dtype, **options)), tuple(alone)
    )
    paged = Paged(device, sequences, kv_dtype, page_size, random, random.choice([0, 1, 300]))
    assert_same_bits(tuple(paged.attend(random.choice([0, 3, 3000]), **options)), tuple(alone))


def test_left_padding_of_queries_and_keys(run, random, kv_dtype):
    own = Sequence.draw(random, 300, 300)
    q, k, v = (
        np.concatenate([np.full_like(one[:77], np.nan), one])[None] for one in vars(own).values()
    )
    y = run(tw.attention, q, k, v, causal=True, kv_starts=np.array([77]), kv_dtype=kv_dtype)[0]
    assert_same_bits(y[77:], dense(run.device, own, causal=True, kv_dtype=kv_dtype))
    assert not y[:77].astype("float32").any()


def test_many_ragged_sequences(device, random, kv_dtype):
    keys = [9000, *random.integers(0, 700, 150), 2049]
    sequences = [Sequence.draw(random, random.choice([0, 1, 1, 1]), each) for each in keys]
    alone = [dense(device, one, kv_dtype=kv_dtype) for one in sequences]
    assert_same_bits(tuple(Paged(device, sequences, kv_dtype, 64).attend()), tuple(alone))


def test_131072_keys(device, random, kv_dtype):
    whole = Sequence.draw(random, 40 if device == "cpu" else 1100, 2**17, 4, 1, 64)
    options = {"causal": True, "precision": "hopper" if device == "cuda" else "strict"}
    expected = dense(device, whole, kv_dtype=kv_dtype, **options)
    paged = Paged(device, [whole], kv_dtype, 64)
    for first, end in [(3, 30), (len(whole.q) - 1, len(whole.q))]:
        paged.sequences = [whole.chunk(first, end)]
        assert_same_bits(paged.attend(**options)[0], expected[first:end])
    assert_same_bits(dense("cpu", paged.sequences[0], kv_dtype=kv_dtype, **options), expected[-1:])


@pytest.fixture
def mixed(random):
    """A prefill and decodes, whose values span many binades."""
    sequences = [Sequence.draw(random, *each, 6, 2, 80) for each in [(50, 600), (1, 2100), (2, 17)]]
    for one in sequences:
        one.v[:] *= (2.0 ** random.integers(-12, 8, (len(one.v), 1, 1))).astype(one.v.dtype)
        one.k[:] *= (2.0 ** random.integers(-3, 4, (len(one.k), 1, 1))).astype(one.k.dtype)
    return sequences


@pytest.mark.parametrize("precision", ["strict", "hopper"])
def test_any_thread_count_and_instruction_set(kv_dtype, mixed, precision, threads):
    def attend():
        return tuple(Paged("cpu", mixed, kv_dtype).attend(causal=True, precision=precision))

    expected, sets = attend(), tw.instruction_sets()
    try:
        for count, name in zip([1, 3, 16, 2], sets * 4, strict=False):
            threads(count)
            tw.set_instruction_set(name)
            assert_same_bits(attend(), expected)
    finally:
        tw.set_instruction_set(sets[0])


@pytest.mark.gpu
@seeded(25)
@given(models(), st.sampled_from([1, 3, 12, 130]), lengths, seeds, st.sampled_from([1, 1, 12]))
def test_cpu_and_gpu(kv_dtype, model, queries, keys, random, spread):
    sizes, options = model
    own = Sequence.draw(random, queries, keys, **sizes)
    own.q[:] *= own.q.dtype.type(spread)
    options = options | {
        "kv_dtype": kv_dtype,
        "precision": "strict" if kv_dtype == "int8" else "hopper",
    }
    assert_same_bits(dense("cuda", own, **options), dense("cpu", own, **options))


@pytest.mark.gpu
@pytest.mark.parametrize("window", [None, 1100])
@pytest.mark.parametrize(
    ("queries", "heads", "channels"), [(5, 4, 128), (200, 1, 64), (70, 7, 20), (1, 71, 128)]
)
def test_tiles_that_are_cut(random, kv_dtype, queries, heads, channels, window):
    """Some queries see nothing of the last segment, and only the last ones see the infinity."""
    own = Sequence.draw(random, queries, 4096 + 20, heads, 1, channels)
    own.v[-3, 0, 5] = np.inf if queries > 3 else 1
    options = {"causal": True, "window": window, "precision": "hopper"}
    expected = dense("cpu", own, kv_dtype=kv_dtype, **options)
    assert_same_bits(dense("cuda", own, kv_dtype=kv_dtype, **options), expected)
    assert_same_bits(Paged("cuda", [own, own], kv_dtype).attend(**options)[1], expected)


@pytest.mark.gpu
def test_cpu_and_gpu_over_many_binades(kv_dtype, mixed):
    on_cpu, on_gpu = (
        tuple(Paged(device, mixed, kv_dtype).attend(causal=True, precision="hopper"))
        for device in ("cpu", "cuda")
    )
    assert_same_bits(on_gpu, on_cpu)

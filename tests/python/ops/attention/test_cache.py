"""The cache and its operators: bad indices, the fused step, graphs and torch.compile."""

import copy
import pickle

import numpy as np
import pytest
import torch
from attention_support import KV_DTYPES, Paged, Sequence, dense
from support import (
    FLOATS,
    GARBAGE,
    LAYOUTS,
    assert_same_bits,
    normal,
    ones,
    refused,
    to_numpy,
    to_torch,
)

import tilewright as tw
import tilewright.torch

each_dtype = pytest.mark.parametrize("kv_dtype", KV_DTYPES)


def cleared(*sizes, **options):
    cache = tw.KVCache(*sizes, **options)
    cache.storage[...] = 0
    return cache


def test_what_a_cache_tells():
    cache = tw.KVCache(5, 8, 128, page_size=32)
    assert repr(cache) == "KVCache(5, 8, 128, dtype='int8', page_size=32, device='cpu')"
    assert cache.nbytes == 5 * 8 * 32 * (2 * 128 + 8)
    assert tw.KVCache(5, 8, 128, dtype=torch.bfloat16).nbytes == 5 * 8 * 64 * 4 * 128
    with refused("a KVCache can't be pickled", TypeError):
        pickle.dumps(cache)


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((0, 2, 64), {}, "pages must be from 1 to"),
        ((4, 2, 257), {}, "head_dim must be from 1 to 256, got 257"),
        ((4, 2, 64), {"page_size": 24}, "page_size must be a multiple of 16, got 24"),
        ((4, 2, 64), {"dtype": "float32"}, "dtype must be int8, float16 or bfloat16"),
        ((4, 2, 64), {"device": "npu"}, "device must be 'cpu' or 'cuda'"),
        ((2**28, 2**28, 64), {}, "the cache must not be too large to address"),
        (
            (4, 2, 64),
            {"storage": np.zeros((4, 2, 5), "uint8")},
            "storage must be uint8 of shape [4, 2, 8704]",
        ),
        (
            (4, 2, 64),
            {"storage": torch.zeros(3, 2, 8704, dtype=torch.uint8)},
            "storage must have 4 pages",
        ),
        (
            (4, 2, 64),
            {"storage": torch.zeros(8, 2, 8704, dtype=torch.uint8)[::2]},
            "storage must be contiguous",
        ),
    ],
)
def test_caches_that_cannot_be(sizes, options, message):
    with refused(f"KVCache: {message}"):
        tw.KVCache(*sizes, **options)


@each_dtype
def test_pages_can_be_copied_and_freed(device, random, kv_dtype):
    own = Sequence.draw(random, 20, 200)
    paged = Paged(device, [own], kv_dtype)
    options = {"causal": True, "window": 50}
    expected = dense(device, own, kv_dtype=kv_dtype, **options)
    paged.cache = copy.deepcopy(paged.cache)
    spare, last = min(set(range(paged.cache.pages)) - set(paged.table[0])), paged.table[0, 12]
    paged.cache.storage[spare] = paged.cache.storage[last]
    paged.cache.storage[last] = 0xFF
    paged.table[0, 12] = spare
    paged.table[0, : (200 - 20 - 49) // 16] = -1  # No query's window reaches these.
    assert_same_bits(paged.attend(**options)[0], expected)


BAD_INDICES = [
    (
        "page_table",
        (1, 2),
        2**31 - 1,
        "each page in page_table that a query sees must be from 0 to 64",
    ),
    ("page_table", (0, 0), -1, "got -1 for sequence 0"),
    (
        "kv_lengths",
        0,
        2**31 - 1,
        "kv_lengths must be from 0 to 720, the keys in a row of page_table",
    ),
    ("kv_lengths", 1, -5, "got -5 for sequence 1"),
    ("kv_lengths", 1, 500, "each page in page_table"),
    ("q_lengths", 1, 2**31 - 1, "q_lengths must be from 0 to 40, the tokens that q has left"),
    ("q_lengths", 0, -(2**31), "q_lengths must be from 0 to 41"),
]


@each_dtype
@pytest.mark.parametrize(("name", "place", "value", "message"), BAD_INDICES)
def test_bad_pages_and_lengths(run, random, kv_dtype, name, place, value, message):
    """On a GPU, `run` checks the bytes around the result, and compute-sanitizer the rest."""
    sequences = [Sequence.draw(random, 1, 700), Sequence.draw(random, 40, 300)]
    paged = Paged(run.device, sequences, kv_dtype)
    expected = paged.attend(causal=True)
    arguments = paged.arguments()
    arguments[name][place] = value
    if run.device == "cpu":
        out = np.ones_like(arguments["q"])
        with refused(message):
            tw.paged_attention(**arguments, causal=True, out=out)
        assert (out == 1).all()
    else:
        y = np.split(run(tw.paged_attention, **arguments, causal=True), [1])
        other = 1 - np.ravel(place)[0]
        if (name, other) != ("q_lengths", 1):
            assert_same_bits(y[other], expected[other])


@each_dtype
@pytest.mark.parametrize("slot", [-2, 32, 2**40])
def test_bad_slots(run, random, kv_dtype, slot):
    size = tw.KVCache(1, 2, 64, dtype=kv_dtype, page_size=16).storage.shape[2]
    memory = torch.full((4, 2, size), GARBAGE, dtype=torch.uint8, device=run.device)
    cache = tw.KVCache(2, 2, 64, dtype=kv_dtype, page_size=16, storage=memory[1:3])
    k = run.place(normal(random, (3, 2, 64)))
    slots = run.place(np.array([3, -1, slot]))
    if run.device == "cpu":
        with refused(
            f"append_kv: slots must be from -1 to 31, the cache's last, got {slot} for token 2"
        ):
            tw.append_kv(cache, k, k, slots)
    else:
        assert tw.append_kv(cache, k, k, slots) is None
    assert (memory != GARBAGE).any((1, 2)).tolist() == [False, run.device == "cuda", False, False]


def test_refusals():
    cache, k, slots = cleared(2, 2, 8), ones(3, 2, 8), np.arange(3)
    table, lengths = np.zeros((1, 1), np.int32), np.ones(1, np.int32)
    with refused("append_kv: cache must be a KVCache, got", TypeError):
        tw.append_kv(k, k, k, slots)
    with refused("append_kv: k must have shape [tokens, 2, 8], as the cache has, got [3, 1, 8]"):
        tw.append_kv(cache, k[:, :1], k, slots)
    with refused("slots must have shape [3], with one for each token, got [2]"):
        tw.append_kv(cache, k, k, slots[:2])
    with refused("append_kv: cache must not overlap k"):
        tw.append_kv(cache, cache.storage.view(-1).view(torch.float32)[:48].view(3, 2, 8), k, slots)
    with refused("paged_attention: q must have heads of the cache's 8 channels"):
        tw.paged_attention(ones(1, 2, 4), cache, table, lengths, lengths)
    with refused("kv_lengths must have shape [1], with one for each row of page_table"):
        tw.paged_attention(k, cache, table, lengths, slots)
    with refused("rope_append_kv: qkv must have shape [tokens, (H + 2 * 2) * 8]"):
        tw.rope_append_kv(ones(3, 32), cache, slots, tw.rope_table(3, 8), slots)


@each_dtype
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("channels", "rotary_dim", "interleaved", "normed", "layout"),
    [
        (128, 128, False, True, "contiguous"),
        (64, 64, True, False, "contiguous"),
        (80, 40, False, True, "misaligned"),
        (96, 24, True, True, "every other"),
        (256, 256, False, True, "column slice"),
        (6, 2, False, False, "transposed"),
    ],
)
def test_the_fused_step_has_the_bits_of_its_parts(
    run, random, kv_dtype, dtype, channels, rotary_dim, interleaved, normed, layout
):
    qkv = LAYOUTS[layout](normal(random, (45, 10 * channels), dtype))
    table, positions = tw.rope_table(500, rotary_dim), random.integers(0, 500, 45)
    slots = np.array([*range(16, 48), -1, *random.permutation(16)[:12]], np.int32)
    weights = {name: normal(random, channels, dtype) for name in ["q_weight", "k_weight"] * normed}
    fused, apart = (
        cleared(3, 2, channels, dtype=kv_dtype, page_size=16, device=run.device) for _ in range(2)
    )
    q = run(
        tw.rope_append_kv,
        qkv,
        fused,
        slots,
        table,
        positions,
        interleaved=interleaved,
        eps=0.1,
        **weights,
    )

    *turned, v = np.split(qkv.reshape(45, 10, channels), [6, 8], 1)
    if normed:
        turned = [
            tw.rms_norm(x, weight, eps=0.1)
            for x, weight in zip(turned, weights.values(), strict=True)
        ]
    expected, k = (tw.rope(x, table, positions, interleaved=interleaved) for x in turned)
    tw.append_kv(apart, *map(run.place, (k, v, slots)))
    assert_same_bits(q, expected)
    assert torch.equal(fused.storage, apart.storage)


def test_plans_need_no_data():
    storage = tw.Spec((1000, 8, 64 * 264), "uint8")
    cache = tw.KVCache(1000, 8, 128, storage=storage)

    def plan(tokens, sequences, target="h100"):
        q, lengths = tw.Spec((tokens, 32, 128), "bfloat16"), tw.Spec((sequences,), "int32")
        table = tw.Spec((sequences, 2048), "int32")
        return tw.plan(tw.paged_attention, q, cache, table, lengths, lengths, target=target)

    assert [plan(*each).strategy for each in [(1, 1), (256, 256), (2048, 40)]] == [
        "decode",
        "decode",
        "mixed",
    ]
    assert (plan(1, 1).cores, plan(1, 1).tier) == (132, 1)
    assert plan(256, 256).workspace < 65 << 20
    k = tw.Spec((4, 8, 128), "float16")
    assert (
        tw.plan("append_kv", cache, k, k, tw.Spec((4,), "int64"), target="h100").strategy == "heads"
    )
    with refused("attention and RoPE are planned for CPUs and GPUs"):
        plan(1, 1, "ascend910b")


def step(qkv, cache, slots, table, positions, page_table, q_lengths, kv_lengths):
    q = tw.rope_append_kv(qkv, cache, slots, table, positions)
    return tw.paged_attention(q, cache, page_table, q_lengths, kv_lengths, causal=True)


def steps_for(random, device, lengths):
    """Yields the arguments of `step` for two sequences, each with `lengths` new tokens in turn."""
    pages, done = np.arange(32, dtype=np.int32).reshape(16, 2).T.copy(), np.zeros(2, np.int32)
    for new in np.array(lengths, np.int32):
        positions, slots = np.zeros(640, np.int32), np.full(640, -1, np.int32)
        rows = np.repeat([0, 1], new)
        positions[: len(rows)] = own = np.concatenate(
            [np.arange(*each) for each in zip(done, done + new, strict=True)]
        )
        slots[: len(rows)] = pages[rows, own // 64] * 64 + own % 64
        done = done + new
        arrays = (
            normal(random, (640, 8 * 64), "bfloat16"),
            slots,
            tw.rope_table(1024, 64),
            positions,
            pages,
            new,
            done,
        )
        yield [to_torch(one, device) for one in arrays]


LENGTHS = [(600, 3), (1, 200), (1, 1), (0, 1)]


@each_dtype
def test_compiled(device, random, kv_dtype):
    def appended(qkv, cache, slots, table, positions, *paging):
        q, k, v = qkv.unflatten(1, (8, 64)).split([4, 2, 2], 1)
        tw.append_kv(cache, tw.rope(k, table, positions), v, slots)
        return tw.paged_attention(tw.rope(q, table, positions), cache, *paging, causal=True)

    functions = [step, *(torch.compile(one, fullgraph=True) for one in (step, appended))]
    caches = [cleared(32, 2, 64, dtype=kv_dtype, device=device) for _ in functions]
    for qkv, *others in steps_for(random, device, LENGTHS):
        expected, *compiled = (
            to_numpy(one(qkv, cache, *others)) for one, cache in zip(functions, caches, strict=True)
        )
        assert_same_bits(tuple(compiled), (expected, expected))
    assert all(torch.equal(cache.storage, caches[0].storage) for cache in caches)


@pytest.mark.gpu
@each_dtype
def test_a_graph_replays_with_new_lengths(random, kv_dtype):
    captured, eager = (cleared(32, 2, 64, dtype=kv_dtype, device="cuda") for _ in range(2))
    steps = list(steps_for(random, "cuda", LENGTHS))
    held = [one.clone() for one in steps[0]]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = step(held[0], captured, *held[1:])
    for arguments in steps:
        torch._foreach_copy_(held, arguments)
        graph.replay()
        assert_same_bits(to_numpy(y), to_numpy(step(arguments[0], eager, *arguments[1:])))


@each_dtype
def test_repeated_small_calls_follow_their_arguments(random, kv_dtype):
    """Such calls are bound once, and then aimed at other tensors."""
    for _ in range(5):
        own = Sequence.draw(random, 1, 9, 2, 1, 8)
        paged = Paged("cpu", [own], kv_dtype)
        assert_same_bits(paged.attend()[0], dense("cpu", own, kv_dtype=kv_dtype))
    paged.table[0, 0] = 77
    with refused("got 77 for sequence 0"):
        paged.attend()

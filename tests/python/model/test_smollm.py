"""The promise, and the accuracy, on a real model."""

import pytest
import torch
import transformers
from real_model import MODEL, load_or_skip
from support import ROOT, assert_same_bits

import tilewright as tw

QUESTIONS = ["Why is the sky blue?", "Write a haiku about rain, and then explain it.", "2 + 2?"]
CHATS = [[{"role": "user", "content": one}] for one in QUESTIONS]


@pytest.fixture(scope="module")
def theirs():
    return load_or_skip()


@pytest.mark.usefixtures("theirs")
@pytest.mark.parametrize("weights", ["int8", "int4", "float8", None])
def test_in_a_batch_alone_in_chunks_or_scored(weights, threads):
    options = {"max_tokens": 8, "temperature": 0.8, "top_p": 0.9}
    model = tw.load_model(MODEL, weights=weights)
    together = model.generate(CHATS, **options)
    threads(1)
    assert (
        tw.load_model(MODEL, weights=weights, step_tokens=11).generate(CHATS[1:2], **options)
        == together[1:2]
    )
    (scores,) = model.score([together[0].prompt_tokens + together[0].tokens])
    assert_same_bits(scores[-8:], together[0].logprobs)


@pytest.mark.parametrize(("weights", "limit"), [("float32", 2e-6), ("int8", 0.006)])
def test_kl_from_float32(theirs, weights, limit):
    model = tw.load_model(MODEL, weights=weights)
    assert (model.kv_cache == "int8") == (weights == "int8")
    tokens = model.encode((ROOT / "examples/llama/evaluation.txt").read_text("utf-8"))[:1024]
    with torch.no_grad():
        exact = theirs(torch.tensor([tokens])).logits[0].double().log_softmax(-1)
    ours = torch.from_numpy(model.logits(tokens)).double().log_softmax(-1)
    assert (exact.exp() * (exact - ours)).sum(-1).mean() <= limit


@pytest.mark.usefixtures("theirs")
def test_a_chat_is_encoded_as_in_transformers_and_ends():
    model, tokenizer = (
        tw.load_model(MODEL, weights="int8"),
        transformers.AutoTokenizer.from_pretrained(MODEL),
    )
    (answer,) = model.generate(CHATS[2:], max_tokens=200)
    assert (
        answer.prompt_tokens
        == tokenizer.apply_chat_template(CHATS[2], add_generation_prompt=True)["input_ids"]
    )
    assert (answer.finish_reason, answer.text) == ("stop", tokenizer.decode(answer.tokens[:-1]))

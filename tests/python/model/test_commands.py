"""The commands `generate`, `score`, `quantize` and `recheck`."""

import json
from pathlib import Path

import numpy as np
import pytest
from cli_support import assert_refused, cli, files_in, succeed, succeed_alone
from decoder_support import saved

import tilewright as tw

OPTIONS = "--weights int8 --max-tokens 30 --temperature 1 --top-p 0.9"
LINES = [
    "Hi",
    {"prompt": "Ho", "seed": 4, "id": "b"},
    {"messages": [{"role": "user", "content": "Ho"}], "seed": 4},
    {"tokens": [5, 6], "max_tokens": 2},
]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_lines(lines, encoding="utf-8"):
    Path("in.jsonl").write_text("".join(f"{json.dumps(one)}\r\n" for one in lines), encoding)


def lines_in(text):
    return list(map(json.loads, text.splitlines()))


def test_a_record_from_any_device_is_confirmed_on_a_cpu_without_pytorch(chat, device):
    printed = succeed_alone(
        "generate", chat, ["Hi there"], OPTIONS, "--record run.json --device", device
    )
    assert not set(printed) & set(map(chr, [*range(9), *range(11, 32), 127]))
    (expected,) = tw.load_model(chat, weights="int8").generate(
        [[{"role": "user", "content": "Hi there"}]], max_tokens=30, temperature=1, top_p=0.9
    )
    (recorded,) = json.loads(Path("run.json").read_bytes())["generations"]
    assert (recorded["tokens"], recorded["text"]) == (expected.tokens, expected.text)
    assert f"Confirmed on cpu: all {len(expected.tokens)} tokens" in succeed_alone(
        "recheck run.json --device cpu"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines_in_and_out(chat, encoding):
    write_lines(LINES, encoding)
    printed = succeed("generate", chat, "--input in.jsonl --record run.json", OPTIONS)
    first, second, third, fourth = lines_in(printed)
    assert second == {"id": "b"} | third
    assert (fourth["prompt_tokens"], len(fourth["tokens"])) == ([5, 6], 2)
    assert [first] == lines_in(succeed("generate", chat, "Hi --json", OPTIONS))
    assert succeed("generate", chat, "-i in.jsonl -o out.jsonl", OPTIONS) == ""
    assert Path("out.jsonl").read_text("utf-8") == printed
    assert json.loads(succeed("recheck run.json --json"))["generations"] == 4


def test_a_prompt_in_a_legacy_encoding_is_refused(chat):
    Path("in.jsonl").write_text('"a"\n"Café"\n', "cp1252")
    assert_refused(["generate", chat, "-i", "in.jsonl"], "in.jsonl, line 2", "Save it as UTF-8")


def test_score_gives_the_log_probabilities_of_generate(chat):
    (one,) = lines_in(succeed("generate", chat, "Hi --raw --json", OPTIONS))
    write_lines([{"tokens": one["prompt_tokens"] + one["tokens"]}, {"text": "a"}])
    scored, single = lines_in(succeed("score", chat, "-i in.jsonl --weights int8"))
    assert scored["logprobs"][1:] == one["logprobs"]
    assert scored["perplexity"] == pytest.approx(np.exp(-np.mean(scored["logprobs"])))
    assert single["perplexity"] is None
    assert succeed("score", chat, "Hello").startswith("5 tokens: log-probability -")


def test_a_quantized_folder_stands_in_for_its_source(chat):
    succeed("generate", chat, "Hi --record run.json", OPTIONS)
    assert succeed("quantize", chat, "small").startswith("Wrote small: int8 weights")
    succeed("generate small Hi --record again.json", OPTIONS.removeprefix("--weights int8"))
    first, second = (json.loads(Path(name).read_bytes()) for name in ("run.json", "again.json"))
    assert (first["generations"], first["model"]["digest"]) == (
        second["generations"],
        second["model"]["digest"],
    )
    succeed("recheck run.json --model small")


@pytest.fixture
def record(chat):
    succeed("generate", chat, "Hi --record run.json", OPTIONS)
    return json.loads(Path("run.json").read_bytes())


def rechecked(record):
    Path("run.json").write_text(json.dumps(record), "utf-8")
    return cli("recheck run.json")


def test_one_wrong_bit_is_found(record):
    logprobs = record["generations"][0]["logprobs"]
    logprobs[3] = float(np.nextafter(np.float32(logprobs[3]), np.float32(0)))
    status, printed, _ = rechecked(record)
    assert (status, "first differs at token 3 " in printed) == (1, True)


def test_a_token_that_was_not_drawn_is_found_even_with_its_true_log_probability(record, chat):
    one = record["generations"][0]
    drawn, one["tokens"][5] = one["tokens"][5], (one["tokens"][5] + 1) % 300
    (scores,) = tw.load_model(chat, weights="int8").score([one["prompt_tokens"] + one["tokens"]])
    one["logprobs"] = scores[-len(one["tokens"]) :].tolist()
    status, printed, _ = rechecked(record)
    assert (status, "at token 5 " in printed, f"the model draws {drawn} there" in printed) == (
        1,
        True,
        True,
    )


@pytest.mark.usefixtures("record")
def test_other_weights_are_named():
    assert_refused(
        ["recheck", "run.json", "--model", saved(Path("other"), seed=1)],
        "was made with other weights",
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda one: one.update(version=2), "needs a later Tilewright"),
        (lambda one: one.pop("format"), "is no record"),
        (lambda one: one.update(generations=[]), "must be a list that isn't empty"),
        (lambda one: one["generations"][0]["logprobs"].pop(), "a finite number for each token"),
        (lambda one: one["generations"][0].update(prompt_tokens=[999]), "outside the vocabulary"),
        (lambda one: one["generations"][0]["options"].update(seed="a"), "seed is 'a'"),
        (lambda one: one["model"].update(name=1), "name is 1, and must be text"),
    ],
)
def test_records_that_cannot_be_used(record, change, message):
    change(record)
    status, _, told = rechecked(record)
    assert (status, message in told, told.count("\n")) == (2, True, 1), told


@pytest.mark.parametrize(
    ("lines", "words", "message"),
    [
        (["a"], "Hi -i in.jsonl", "either a text or --input"),
        ([], "-i in.jsonl", "has no prompts"),
        (
            ["a", {"prompt": "a", "temprature": 1}],
            "-i in.jsonl",
            "in.jsonl, line 2: temprature is 1",
        ),
        (["a", {"tokens": [999]}], "-i in.jsonl -o out", "in.jsonl, line 2: token 999 at place 0"),
        (["a", {"prompt": "a", "tokens": [1]}], "-i in.jsonl", "must have one of"),
        (["a"], "-i in.jsonl -o in.jsonl", "is named for two different files"),
        (["a"], "Hi --record nowhere/run.json", "there is no folder nowhere"),
        (
            [{"messages": [{"role": "system", "content": "a"}]}],
            "-i in.jsonl --system b",
            "has a system message, so --system can't be added",
        ),
        (["a"], "Hi --top-p 2", "top_p must be from 0 to 1"),
    ],
)
def test_refusals(chat, lines, words, message):
    write_lines(lines)
    before = files_in(Path())
    assert_refused(["generate", chat, *words.split()], message)
    assert files_in(Path()) == before

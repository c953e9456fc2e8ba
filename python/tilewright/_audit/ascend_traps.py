"""Mistakes in Ascend C that compile, and then give wrong results now and then or run slowly."""

import re
from collections import defaultdict
from collections.abc import Iterator

from tilewright._audit.cpp_tokens import Run, Token
from tilewright._audit.findings import Finding

# These bound the work for each name.
_LONGEST_VIEW = 24
_LONGEST_STATEMENT = 256
_VIEW = re.compile(
    r"(?:this -> )?(\w+)(?: \. (?:template )?(ReinterpretCast|Get) < [\w :]+ > \( [\w *]*\))?"
)
_COMPARING = {"if", "for", "while", "min", "Min", "MIN"}


def find_traps(code: Run) -> Iterator[Finding]:
    """Yield them in no order."""
    yield from _aliased_casts(code)
    yield from _repeated_scalar_stores(code)
    yield from _unguarded_block_index(code)
    yield from _unpaired_hf32(code)


def _closer(code: Run, opener: int) -> int:
    parts = code.arguments[opener]
    return parts[-1].stop if parts else opener + 1


def _statement(code: Run, start: int) -> range:
    """Return a block, or else the tokens up to a semicolon."""
    if code.text(start) == "{":
        return range(start, _closer(code, start))
    places = range(start, start + _LONGEST_STATEMENT)
    return range(start, next((at for at in places if code.text(at) in (";", "")), places.stop))


def _is_assigned(code: Run, index: int) -> bool:
    return code.tokens[index].kind == "name" and code.text(index + 1) == "=" != code.text(index + 2)


def _aliased_casts(code: Run) -> Iterator[Finding]:
    buffers: dict[str, str] = {}
    declared: list[list[str]] = [[]]

    def buffer_of(places: range) -> str | None:
        view = _VIEW.fullmatch(" ".join(map(code.text, places[:_LONGEST_VIEW])))
        return view and buffers.get(view[1], view[1])

    for index, token in enumerate(code.tokens):
        if token.text == "{":
            declared.append([])
        elif token.text == "}" and len(declared) > 1:
            for name in declared.pop():
                buffers.pop(name, None)
        elif _is_assigned(code, index):
            buffers[token.text] = buffer_of(_statement(code, index + 2)) or f"{token.text} {index}"
            if code.text(index - 1) in (">", "auto"):
                declared[-1].append(token.text)
        elif token.text == "Cast" and len(given := code.call(index) or []) > 2:
            target, source = buffer_of(given[0]), buffer_of(given[1])
            is_in_place = len(given[0]) == len(given[1]) == 1 and code.text(
                given[0][0]
            ) == code.text(given[1][0])
            if target and target == source and not is_in_place:
                yield Finding(
                    token.line,
                    "aliased-cast",
                    f"Cast reads and writes one buffer, {target.split()[0]}, as two dtypes",
                    "put the result in another buffer that is free at that point",
                )


def _repeated(code: Run) -> set[int]:
    """Return the tokens in loops, and in the file's functions that are called from those."""
    pending: list[range] = []
    bodies: dict[str, list[range]] = defaultdict(list)
    for index, token in enumerate(code.tokens):
        if token.kind == "name" and code.text(index + 1) == "(":
            after = _closer(code, index + 1) + 1
            after += code.text(after) == "const"
            if token.text in ("for", "while"):
                pending.append(_statement(code, after))
            elif code.text(after) == "{" and token.text not in ("if", "switch", "constexpr"):
                bodies[token.text].append(_statement(code, after))
        elif token.text == "do":
            pending.append(_statement(code, index + 1))
    pending.reverse()
    found: set[int] = set()
    while pending:
        if (places := pending.pop()) and places.start not in found:
            found.update(places)
            pending += [body for at in places for body in bodies.pop(code.text(at), [])]
    return found


def _repeated_scalar_stores(code: Run) -> Iterator[Finding]:
    in_global_memory = {
        code.text(at)
        for index, token in enumerate(code.tokens)
        if token.text == "GlobalTensor"
        for at in _declared_after(code, code.after(index))
    }
    for index in _repeated(code):
        if code.text(index) == "SetValue" and code.text(index - 2) in in_global_memory:
            yield Finding(
                code.tokens[index].line,
                "scalar-store",
                f"{code.text(index - 2)}.SetValue writes one element to global memory on every "
                "pass of a loop",
                "collect the values in UB, and store them with one DataCopyPad after the loop",
            )


def _declared_after(code: Run, start: int) -> Iterator[int]:
    start += code.text(start) == "&"
    yield start
    while code.text(start + 1) == "," and code.text(start + 3) in (",", ";"):
        start += 2
        yield start


def _unguarded_block_index(code: Run) -> Iterator[Finding]:
    """Any test of the index, or of a value that is made from it, counts as a guard."""
    uses = [token for token in code.tokens if token.text == "GetBlockIdx"]
    if not uses:
        return
    derived = {"GetBlockIdx"}
    tested: set[str] = set()
    for index, token in enumerate(code.tokens):
        following = code.text(index + 1)
        if token.text in _COMPARING and code.call(index):
            places = range(index, _closer(code, code.after(index)))
            tested.update(map(code.text, places[:_LONGEST_STATEMENT]))
        elif token.kind == "name" and (
            following in ("=", "(", "{")
            or following + code.text(index + 2) == "+="
            or token.text == "return"
        ):
            is_bracket = following in ("(", "{")
            places = (
                range(index, _closer(code, index + 1)) if is_bracket else _statement(code, index)
            )
            words = set(map(code.text, places[:_LONGEST_STATEMENT]))
            derived.update([token.text] * bool(words & derived))
            tested.update(words if "?" in words else ())
    if not derived & tested:
        yield Finding(
            uses[0].line,
            "unguarded-block-index",
            "GetBlockIdx() is never tested, so a spare core would go past the tensors' ends",
            "start the kernel with `if (GetBlockIdx() >= the number of cores with work) return;`",
        )


def _unpaired_hf32(code: Run) -> Iterator[Finding]:
    switched_on: list[Token] = []
    for index, token in enumerate(code.tokens):
        if token.text in ("SetHF32", "SetHF32Mode") and (given := code.call(index)):
            on, *mode = (
                "".join(map(code.text, one[:_LONGEST_VIEW])).split("::")[-1] for one in given
            )
            is_off = on in ("false", "0", "DISABLE")
            if is_off:
                switched_on.clear()
            elif on in ("true", "1", "ENABLE"):
                switched_on.append(token)
            if (is_off and mode == ["1"]) or (on in ("true", "1") and mode == ["0"]):
                yield Finding(
                    token.line,
                    "unpaired-hf32",
                    f"SetHF32({on}, {mode[0]}) matches neither of the host's math types",
                    "use SetHF32(true, 1) if the tiling is for HF32, or else SetHF32(false, 0)",
                )
    for token in switched_on:
        yield Finding(
            token.line,
            "unpaired-hf32",
            f"{token.text} turns HF32 on, and nothing after it turns it off",
            "turn it off after the product, so that later float32 products keep their precision",
        )

"""Searches source that can't be parsed as a whole: strings, inline assembly and included parts."""

import bisect
import itertools
import re
from collections.abc import Iterable, Iterator

from tilewright._audit import approximations as known
from tilewright._audit.cpp_tokens import without_comments
from tilewright._audit.findings import Finding, Gap, Report, tier_of

_KERNEL = re.compile(r"\b(__global__|__device__|__aicore__|threadIdx|AscendC::)|\.entry\b")
_ASCEND = re.compile(r"\b(AscendC|__aicore__|LocalTensor)\b")
_TRITON = re.compile(r"@triton\.jit\b|\btl\.(load|store)\(")
_CALL = re.compile(rf"(?<![\w.])(?<!->)({'|'.join([*known.CUDA, *known.ASCEND])})\b(\s*[(<])?")
_FLAG = re.compile(r"-(use_fast_math|use-fast-math|ffast-math|prec[-_](div|sqrt)=false)\b")


class Fragment:
    """Text that is made of pieces, each on a known line of the file."""

    def __init__(self, pieces: Iterable[tuple[int, str]]) -> None:
        lines, texts = zip(*pieces, strict=True)
        self._lines: tuple[int, ...] = lines
        self._starts = list(itertools.accumulate(map(len, texts[:-1]), initial=0))
        self.text = "".join(texts)
        self._code = without_comments(self.text)

    def instructions(self) -> Iterator[Finding]:
        """Yield its approximate PTX."""
        for match in known.APPROXIMATE_PTX.finditer(self._code):
            yield known.instruction(self._line(match), match)

    def approximations(self) -> Iterator[Finding]:
        """Yield those, and its approximate calls."""
        yield from self.instructions()
        is_ascend = _ASCEND.search(self._code)
        for match in _CALL.finditer(self._code):
            name = match[1]
            if name.startswith("__") or (match[2] and (name in known.CUDA or is_ascend)):
                yield known.intrinsic(self._line(match), name)

    def judge_string(self) -> tuple[list[Finding], list[Gap]]:
        """Search a string if it holds a kernel. Any other may be a message, so it's only named."""
        line = self._lines[0]
        if _TRITON.search(self.text):
            return [], [Gap(line, "Triton source in a string")]
        found = list(self.approximations())
        if _KERNEL.search(self._code):
            return found, [Gap(line, "source in a string, which was only searched for names")]
        gaps = [Gap(one.line, f"a string that mentions {one.message.split()[0]}") for one in found]
        if flag := _FLAG.search(self.text):
            gaps.append(Gap(self._line(flag), f"the effect of the compiler's flag {flag[1]}"))
        return [], gaps

    def _line(self, match: re.Match[str]) -> int:
        return self._lines[bisect.bisect_right(self._starts, match.start()) - 1]


def numbered(text: str, first: int) -> list[tuple[int, str]]:
    """Return the pieces of text that starts on this line."""
    return list(enumerate(re.split(r"(?<=\n)", text), first))


def audit_fragment(text: str, language: str) -> Report:
    """Find the approximations in a file that need not parse by itself."""
    fragment = Fragment(numbered(text, 1))
    findings = sorted(set(fragment.approximations()))
    gaps = [Gap(0, "a fragment, which was only searched for names")] * (language != "PTX")
    return Report(language, findings, tier_of(findings), gaps=gaps)

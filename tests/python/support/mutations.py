"""Damages one file at a time, and runs a command on it under a cap on memory and time.

`python mutations.py FOLDER FIRST_SEED END_SEED WORDS...` prints each seed that ends in anything but
a result or one line of error. It restores the files.
"""

import json
import random
import resource
import signal
import sys
from pathlib import Path

from cli_support import cli

MEMORY_BYTES = 3 << 30
SECONDS = 30
STRANGE = [None, True, False, 0, 1, -1, 2, 3, 7, 64, 10**6, 2**31, 2**63, 10**30, 0.0, 0.5, -1.5]
STRANGE += [1e38, 1e300, float("nan"), float("inf"), "", "x", "\x1b\n", "../x", "\ud800", "F64"]
STRANGE += [[], [0], [-1, 2], [2**40, 2**40], [[]], ["a"], [None], {}, {"a": 1}, {"type": "yarn"}]


def places(node):
    """Every (container, key) below a node, but few of a long list or a vocabulary."""
    keys = list(node) if isinstance(node, dict) else range(len(node))
    for key in keys if len(keys) < 100 else keys[:2]:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def changed_json(text, chance):
    root = json.loads(text)
    found = list(places(root))
    node, key = chance.choice(found)
    old, way = node[key], chance.random()
    if way < 0.15:
        del node[key]
    elif way < 0.3:
        other, other_key = chance.choice(found)
        node[key] = json.loads(json.dumps(other[other_key]))
    elif way < 0.5 and type(old) in (int, float):
        node[key] = chance.choice([old + 1, old - 1, old * 2, old // 2, -old, float(old)])
    else:
        node[key] = chance.choice(STRANGE)
    return json.dumps(root).encode(), f"{key!r}: {str(old)[:40]} changed"


def changed(path, data, chance):
    way, at = chance.random(), chance.randrange(len(data))
    if way < 0.05:
        return data[:at], f"cut at {at}"
    if way < 0.15:
        noise = chance.choice([chance.randbytes(1), b"\xff" * 999, bytes(999)])[: len(data) - at]
        return data[:at] + noise + data[at + len(noise) :], f"overwritten at {at}"
    if path.suffix == ".json":
        return changed_json(data, chance)
    end = 8 + int.from_bytes(data[:8], "little")
    header, what = changed_json(data[8:end], chance)
    return len(header).to_bytes(8, "little") + header + data[end:], what


def main(folder, first, end, *words):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    assert cli(list(words)).status == 0
    paths = sorted(Path(folder).iterdir())
    for seed in range(int(first), int(end)):
        chance = random.Random(seed)
        path = chance.choice(paths + [one for one in paths if one.name == "config.json"] * 5)
        data = path.read_bytes()
        damaged, what = changed(path, data, chance)
        path.write_bytes(damaged)
        print(f"seed {seed}, {path.name}, {what}", file=sys.stderr, flush=True)
        signal.alarm(SECONDS)
        status, _, told = cli(list(words))
        path.write_bytes(data)
        is_one_line = told.startswith("error: ") and told.count("\n") == 1 and len(told) < 2000
        if status == 2 and not is_one_line:
            print(f"seed {seed}, {path.name}, {what}: {told[-500:]}")


if __name__ == "__main__":
    main(*sys.argv[1:])

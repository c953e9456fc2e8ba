"""Reads a golden folder as a kernel's author would."""

import json

import numpy as np

import tilewright as tw
from tilewright import _reference

FUSED = "dequant_swiglu_quant int32:37x200 weight_scale=float32:200 activation_scale=float32:37"


def load(folder):
    """Returns a manifest, its inputs and its expected values, as a user would read them."""
    fields = json.loads((folder / "manifest.json").read_text())

    def read(entries):
        return {name: np.load(folder / one["file"]).view(one["dtype"]) for name, one in entries}

    expected = ((name, one["expected"]) for name, one in fields["outputs"].items())
    return fields, read(fields["inputs"].items()), read(expected)


def run_kernel(golden, folder):
    """Plays the author's part with the library's own kernel."""
    fields, inputs, expected = load(golden)
    results = _reference.as_tuple(getattr(tw, fields["op"])(**inputs, **fields["options"]))
    folder.mkdir(parents=True)
    for name, result in zip(expected, results, strict=False):  # A static scale is no output.
        np.save(folder / name, result)
        assert fields["outputs"][name]["dtype"] == result.dtype.name

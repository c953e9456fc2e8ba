"""Ascend kernels in Triton: their source, their launches, and their lowering with no device."""

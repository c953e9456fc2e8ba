"""Reads kernel source, and says what costs it precision or speed."""

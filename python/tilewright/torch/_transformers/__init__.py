"""Whole models of transformers 5: their attention, cache and experts, and saving them."""

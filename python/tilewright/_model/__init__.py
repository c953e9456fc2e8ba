"""Whole models: reading checkpoints, and driving the C++ decoder. docs/models.md is their guide."""

"""The `golden` and `verify` commands. docs/golden.md describes them and their folder."""

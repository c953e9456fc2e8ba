"""The work behind `golden` and `verify`. docs/golden.md describes them and their folder."""

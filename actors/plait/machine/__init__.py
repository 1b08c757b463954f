"""The rules of a run: guards, transitions, `fold` and `decide`. It is pure."""

"""Flows: running the code that makes calls, and getting it back to where its log says it was."""

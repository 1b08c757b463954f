"""Plait, LangGraph and DBOS, side by side. Run `python -m benchmarks.compare --help`."""

"""The rules of a run, as pure functions: no I/O, no clock, no asyncio."""

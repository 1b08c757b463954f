"""The HTTP API and the console. They need no graph's code."""

"""How cost grows with the work. Run it as `python -m benchmarks.scale`."""

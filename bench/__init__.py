"""Benchmarks: `pytest bench --benchmark-json out.json`, then `python -m bench.table out.json`."""

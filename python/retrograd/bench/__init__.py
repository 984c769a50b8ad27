"""The `retrograd bench` command. Nothing here is a public API; docs/performance.md has the method.

A suite (`suites/`) turns shapes (`shapes.py`) into contestants, checks them (`checks.py`), races them
(`timing.py`) and yields tables and figures (`results.py`), which `report.py` and `chart.py` present.
"""

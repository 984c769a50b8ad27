"""The `retrograd bench` command. Nothing here is a public API; docs/performance.md has the method.

A suite is a row of the table in `suites/`. Its source turns shapes (`shapes.py`) into contestants, checks
them (`checks.py`) and races them (`timing.py`). That gives tables and figures (`results.py`), which
`report.py` and `chart.py` present.
"""

"""Runs suites in measuring processes, and prints their tables as they arrive."""

import time
from collections.abc import Mapping
from dataclasses import replace

from retrograd.bench import report
from retrograd.bench.environment import worker_environment
from retrograd.bench.results import Failed, SuiteResult, Table, Unavailable
from retrograd.bench.settings import Settings
from retrograd.bench.suites import SUITES
from retrograd.bench.worker import Worker

_WAITED = "retrograd.bench.environment:seconds_without_a_core"


class Runner:
    """Floors are set for the built-in shapes as they stand, so a run on any others goes without `floors`."""

    def __init__(self, settings: Settings, *, floors: bool, tables: bool, notes: bool) -> None:
        self._settings = settings
        self._floors, self._tables, self._notes = floors, tables, notes
        self._workers: dict[frozenset[tuple[str, str]], Worker] = {}

    def facts(self) -> dict[str, str]:
        """Describe the machine and the peers."""
        try:
            facts: dict[str, str] = self._worker({}).call("retrograd.bench.facts:gather")
        except Unavailable as error:
            raise ModuleNotFoundError(str(error)) from None
        except Failed as error:
            raise ValueError(str(error)) from None
        return facts

    def run(self, name: str) -> SuiteResult:
        """Run one suite. What it found before an error is kept."""
        suite = SUITES[name]
        result = SuiteResult(name, suite.title)
        start = time.perf_counter()
        try:
            worker = self._worker(suite.environment)
            waited = worker.call(_WAITED)
            for finding in worker.stream("retrograd.bench.suites.contest:run", name, self._settings):
                if isinstance(finding, Table):
                    result.tables.append(finding)
                    self._print(suite.title, finding)
                else:
                    result.figures.append(
                        finding if self._floors else replace(finding, floor=None, goal=None)
                    )
            if not result.tables and not result.figures:
                raise Unavailable("it has nothing that --net and --layer select")
            waited = max(worker.call(_WAITED) - waited, 0.0)
            result.waiting = waited / self._settings.threads / (time.perf_counter() - start)
        except Unavailable as error:
            result.skipped = str(error)
        except Failed as error:
            result.failed = str(error)
        result.seconds = time.perf_counter() - start
        return result

    def close(self) -> None:
        """End the measuring processes."""
        for worker in self._workers.values():
            worker.close()

    def _worker(self, environment: Mapping[str, str]) -> Worker:
        key = frozenset(environment.items())
        if key not in self._workers or not self._workers[key].is_alive:
            self._workers[key] = Worker({**worker_environment(self._settings.threads), **environment})
        return self._workers[key]

    def _print(self, title: str, table: Table) -> None:
        if self._tables:
            text = report.format_table(table, with_notes=self._notes)
            print(f"\n{title}: {table.name}\n{text}", flush=True)

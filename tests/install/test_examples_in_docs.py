"""The manual shows the examples as they are."""

import re
import textwrap

import pytest

from commands import EXAMPLES, ROOT


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.*") if path.suffix != ".txt"))
def test_the_manual_links_each_example_and_quotes_it_faithfully(name):
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    link = f"(../examples/{name})"
    assert link in manual
    source = (EXAMPLES / name).read_text()
    for quoted in re.findall(rf"{re.escape(link)}:\n\n```\w+\n(.*?)```", manual, re.DOTALL):
        assert quoted in source or textwrap.indent(quoted, "  ") in source

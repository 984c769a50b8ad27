import subprocess
import sys

import pytest

import retrograd
from retrograd import cli


def test_info_names_the_version_the_instruction_set_and_the_threads(capsys):
    assert cli.main(["info"]) == 0
    facts = {
        name: value.strip() for name, value in (x.split(":", 1) for x in capsys.readouterr().out.splitlines())
    }
    assert facts["version"] == retrograd.__version__
    assert facts["instruction set"] in ("sse2", "avx2", "avx512", "neon", "portable")
    assert int(facts["threads"]) == retrograd.get_num_threads()


def test_an_unknown_instruction_set_is_one_line(monkeypatch):
    monkeypatch.setenv("RETROGRAD_ISA", "mmx")
    result = subprocess.run([sys.executable, "-m", "retrograd", "info"], capture_output=True, text=True)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "RETROGRAD_ISA" in line
    assert "mmx" in line


@pytest.mark.parametrize(
    ("argv", "status"), [([], 0), (["--version"], 0), (["paint"], 2), (["info", "-x"], 2)]
)
def test_exit_status(argv, status):
    with pytest.raises(SystemExit) as stop:
        cli.main(argv)
    assert stop.value.code == status


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a\x1b[2Jb\x9b\x7f", r"a\x1b[2Jb\x9b\x7f"),
        ("two\r\nlines", r"two\r\nlines"),
        ("\u202egpj.exe", r"\u202egpj.exe"),
        ("caf\udce9", r"caf\udce9"),
        ("caf\xe9 \u732b 9.41\u202fAM", "caf\xe9 \u732b 9.41\u202fAM"),
    ],
)
def test_only_what_a_terminal_acts_on_is_escaped(text, shown):
    assert cli.printable(text) == shown


def test_a_surplus_argument_reaches_the_terminal_as_text(capsys):
    with pytest.raises(SystemExit):
        cli.main(["info", "\x1b[2J.jpg"])
    assert r"arguments: \x1b[2J.jpg" in capsys.readouterr().err


def test_a_missing_package_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(cli._COMMANDS, "info", ("a_package_that_is_absent", "saliency", "summary"))
    assert cli.main(["info"]) == 1
    assert "retrograd[saliency]" in capsys.readouterr().err

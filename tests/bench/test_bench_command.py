import json
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from retrograd import cli
from retrograd.bench.environment import onednn_path

ROOT = Path(__file__).parents[2]
LAYERS = """net;c_in;h;w;c_out;kh;kw;stride;pad_h;pad_w;dilation;groups;count;n
café;16;9;8;32;3;1;2;1;0;1;2;3;2
café;16;9;8;16;3;3;1;2;2;2;16;1;2
"""


def bench(folder, *arguments):
    """Run the command, and return what it printed and the path of its JSON."""
    path = folder / "new folder" / "bench.json"
    command = [sys.executable, "-m", "retrograd", "bench", "--seconds", "0.001", "--json", path, *arguments]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result.stdout, path


def suites_in(path):
    return {suite["name"]: suite for suite in json.loads(path.read_text())["suites"]}


@pytest.fixture(scope="module")
def own_layers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "layers.csv").write_text(LAYERS)
    suites = "channels-last,channels-first,batch-1,16-bit,fusion,threads"
    return bench(folder, folder / "layers.csv", "--suite", suites, "--chart", folder / "chart.png")


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    suites = "channels-last,overhead,descriptors,enable"
    return bench(tmp_path_factory.mktemp("built_in"), "--suite", suites, "--net", "efficientnet*")


def test_own_layers_are_timed_beside_pytorch_without_floors(own_layers):
    printed, path = own_layers
    suites = suites_in(path)
    for name in ("channels-last", "channels-first", "16-bit", "fusion"):
        [table] = suites[name]["tables"]
        assert [(row["name"], row["count"]) for row in table["rows"]] == [
            ("16x9x8 to 32 3x1 s2 g2", 3),
            ("16x9x8 to 16 3x3 d2 g16", 1),
        ]
        assert all(figure["floor"] is None for figure in suites[name]["figures"])
    rows = suites["channels-first"]["tables"][0]["rows"]
    total = {
        name: sum(row["count"] * row["seconds"][name] for row in rows) for name in ("one-shot", "PyTorch")
    }
    [figure] = [each for each in suites["channels-first"]["figures"] if each["measure"] == "vs PyTorch"]
    assert figure["value"] == pytest.approx(total["PyTorch"] / total["one-shot"])
    assert f"{figure['value']:.2f}x" in printed
    assert "Floors" not in printed
    assert (path.parents[1] / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_onednn_passes_its_check_and_is_timed(own_layers, skip_outside_ci):
    if onednn_path() is None:
        (skip_outside_ci if platform.machine() == "x86_64" else pytest.skip)("oneDNN 3 is not installed")
    suites = suites_in(own_layers[1])
    for name in ("channels-last", "channels-first", "batch-1"):
        assert all(row["seconds"]["oneDNN"] > 0 for row in suites[name]["tables"][0]["rows"])


def test_built_in_shapes_are_held_to_their_floors(built_in):
    printed, path = built_in
    suites = suites_in(path)
    floors = {(each["name"], each["measure"]): each["floor"] for each in suites["channels-last"]["figures"]}
    assert floors["efficientnet_b0_dw", "vs oneDNN"] == 1.6
    assert [len(suites[name]["figures"]) for name in ("overhead", "descriptors")] == [4, 3]
    assert "Floors: " in printed


def test_a_suite_with_nothing_selected_says_so(built_in):
    printed, _ = built_in
    assert "enable was skipped: it has nothing that --net and --layer select" in printed


def test_the_page_takes_a_run_s_figures(built_in, tmp_path):
    update = runpy.run_path(str(ROOT / "bench" / "update_page.py"))["update"]
    page = tmp_path / "benchmarks.md"
    update(page, [built_in[1]])
    after = page.read_text()
    for figure in suites_in(built_in[1])["overhead"]["figures"]:
        assert f"| {figure['name']} | {figure['measure']} | {figure['value']:.2f}x | <= 2x |" in after
    assert "efficientnet_b0_dw" in page.with_suffix(".svg").read_text()

    other = tmp_path / "other.json"
    other.write_text(built_in[1].read_text().replace('"CPU": "', '"CPU": "another '))
    with pytest.raises(ValueError, match="CPU is another"):
        update(page, [built_in[1], other])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv: No such file"),
        (".", "Is a directory"),
        ("/dev/zero", "larger than"),
        ("bad.csv", "bad.csv: line 2: h is 'nine'"),
        ("layers.csv --suite relu", "no shapes for relu"),
        ("layers.csv --batch 2000000000", "GiB"),
        ("layers.csv --json layers.csv", "would be overwritten"),
        ("--net resnet51", "resnet51 matches none of the networks: resnet50"),
        ("--layer *9x9*", "matches none of the layers"),
        ("--chart chart.doc", "must end in .png"),
        ("--json .", "cannot be written"),
    ],
)
def test_a_mistake_gets_one_line_before_anything_is_timed(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("layers.csv").write_text(LAYERS)
    Path("bad.csv").write_text(LAYERS.replace(";9;", ";nine;"))
    assert cli.main(["bench", *arguments.split()]) == 1
    printed = capsys.readouterr()
    [line] = printed.err.splitlines()
    assert message in line
    assert not printed.out


@pytest.mark.parametrize(
    "arguments",
    ["--suite all,fast", "--seconds nan", "--seconds inf", "--threads 0", "--batch 1.5", "--peers x"],
)
def test_a_bad_option_is_refused(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["bench", *arguments.split()])
    assert arguments.split()[0] in capsys.readouterr().err.splitlines()[-1]

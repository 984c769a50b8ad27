import re
from pathlib import Path

import numpy as np
import pytest
import skimage
import timm
import torch
from PIL import Image

from oracles import normal
from retrograd import cli
from retrograd._saliency import attribution, picture, pytorch

CAT = Path(skimage.__path__[0]) / "data" / "chelsea.png"
# One of timm's own, with some 400,000 weights.
SMALL_MODEL = "test_resnet.r160_in1k"


def saliency(tmp_path, *options):
    return cli.main(["saliency", str(CAT), "-o", str(tmp_path / "new" / "out.png"), *options])


def assert_gradients_agree(report):
    differences = re.findall(r"^retrograd.*x +(\S+)$", report, re.MULTILINE)
    largest = float(re.search(r"largest value is (\S+)\.$", report, re.MULTILINE)[1])
    assert differences
    assert largest > 0
    assert float(differences[0]) < 1e-4 * largest


@pytest.fixture
def offline(monkeypatch):
    create = timm.create_model

    def create_without_a_network(name, pretrained=False):
        if pretrained:
            raise ConnectionError("the network is unreachable\nand more lines")
        return create(name)

    monkeypatch.setattr(timm, "create_model", create_without_a_network)


def test_the_default_model_sees_a_cat(tmp_path, capsys, skip_outside_ci):
    assert saliency(tmp_path) == 0
    report, complaints = capsys.readouterr()
    if "seeded weights" in complaints:
        skip_outside_ci(complaints)
    assert re.search(r"prediction: .*(cat|tabby)", report)
    assert_gradients_agree(report)
    with Image.open(tmp_path / "new" / "out.png") as result:
        assert result.width > 1.5 * result.height


@pytest.mark.usefixtures("offline")
def test_without_a_network_it_says_so_and_goes_on(tmp_path, capsys):
    assert saliency(tmp_path, "--model", SMALL_MODEL, "--method", "integrated", "--steps", "9") == 0
    report, complaints = capsys.readouterr()
    (line,) = complaints.splitlines()
    assert re.search("seeded weights.*unreachable", line)
    assert re.search("prediction: .*seeded weights", report)
    assert_gradients_agree(report)


def test_a_model_from_a_folder(tmp_path, capsys):
    timm.models._hub.save_for_hf(
        timm.create_model(SMALL_MODEL, num_classes=3), tmp_path, safe_serialization=True
    )
    assert saliency(tmp_path, "--model", str(tmp_path)) == 0
    assert re.search(r"prediction: class [012],", capsys.readouterr().out)


@pytest.mark.usefixtures("offline")
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model", "resnet19"], "no model 'resnet19'"),
        (["--model", "timm/resnet18.a9"], "resnet18.a1_in1k"),
        (["--model", "someone/something"], "cannot load someone/something"),
        (["--steps", "0"], "--steps is 0"),
        (["-o", "out.txt"], ".png"),
        (["-o", "."], "folder"),
        (["-o", str(CAT)], "the photo itself"),
        (["-o", str(CAT / "out.png")], "cannot make the folder"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, capsys, options, cause):
    assert saliency(tmp_path, *options) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_integrated_gradients_add_up_to_the_change_in_the_score():
    torch.manual_seed(0)
    layers = (torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    backends = pytorch.backends(torch.nn.Sequential(*layers))
    image, baseline = normal(1, 8, 8, 3).numpy(), -np.ones((1, 8, 8, 3), "f")
    change = (backends[0].forward(image)[0] - backends[0].forward(baseline)[0])[0, 2]
    path = attribution.straight_path(image, baseline, 45)
    gradients = [result.gradient for result in attribution.race(backends, path, target=2)]
    for gradient in (*gradients, attribution.mean_gradient(backends[-1], path, target=2)):
        assert (gradient * (image - baseline)).sum() == pytest.approx(change, rel=1e-3)


def test_the_heat_map_is_hot_where_the_attribution_is_large_and_cold_when_it_is_zero():
    values = np.zeros((50, 100, 3), "f")
    assert not picture.heat_map(values, (200, 100)).any()
    values[5:15, 70:80, 1] = -3
    heat = picture.heat_map(values, (200, 100))
    assert (heat[20, 150], heat[80, 50]) == (1, 0)
    values[0, 0, 0] = np.nan
    with pytest.raises(ValueError, match="not finite"):
        picture.heat_map(values, (200, 100))

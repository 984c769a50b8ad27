"""What the model sees, against timm's own transform."""

import numpy as np
import pytest
import timm
import timm.data
from PIL import Image

from retrograd._saliency import preprocessing

CROP_MODES = ["center", "squash", "border"]


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), "u1"))


def assert_is_timms(photo, config, tolerance=1e-5):
    ours = preprocessing.parse(config)
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=config))
    expected = transform(photo.convert(ours.mode)).permute(1, 2, 0).numpy()
    np.testing.assert_allclose(ours.normalize(ours.crop(photo))[0], expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("crop_mode", CROP_MODES)
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"])
def test_the_model_sees_what_timm_gives_it(crop_mode, interpolation):
    generator = np.random.default_rng(1)
    for trial in range(48):
        height, width = generator.integers(16, 64, 2).tolist()
        config = {
            "input_size": (3, height, width if trial % 2 else height),
            "crop_pct": (0.875, 0.95, 1.0, 1.15)[trial // 2 % 4],
            "crop_mode": crop_mode,
            "interpolation": interpolation,
        }
        if trial % 3 == 0:
            config.update(input_size=(1, *config["input_size"][1:]), mean=(0.4,), std=(0.3,))
        assert_is_timms(noise(*generator.integers(12, 150, 2)), config)


def test_what_a_configuration_leaves_out_is_timms_default():
    assert_is_timms(noise(300, 411), {"crop_pct": None, "interpolation": None})


def test_the_configuration_of_each_of_timms_models_is_understood():
    configs = (timm.models.get_pretrained_cfg(name) for name in timm.list_pretrained())
    kinds = {(c.crop_mode, c.interpolation, c.input_size[0], len(c.mean)): c for c in configs}
    assert len(kinds) > 3
    for config in kinds.values():
        if config.input_size[0] in (1, 3):
            assert_is_timms(noise(90, 70), config.to_dict())


def test_a_strip_too_long_to_scale_whole_is_within_two_levels(monkeypatch):
    monkeypatch.setattr(preprocessing, "_MOST_SCALED_PIXELS", 0)
    for crop_mode in CROP_MODES:
        config = {"crop_mode": crop_mode, "interpolation": "bilinear", "std": (1, 1, 1)}
        assert_is_timms(noise(40, 333), config, 2.1 / 255)


@pytest.mark.parametrize("crop_mode", CROP_MODES)
@pytest.mark.parametrize("size", [(1, 1), (3, 2_000_000), (500, 224)])
def test_any_size_gives_the_input_of_the_model(size, crop_mode):
    red_border = preprocessing.parse({"crop_mode": crop_mode, "mean": (1, 0, 0), "interpolation": "box"})
    assert red_border.crop(Image.new("RGB", size, "red")).getcolors() == [(224 * 224, (255, 0, 0))]


@pytest.mark.parametrize("crop_mode", CROP_MODES)
def test_people_see_the_same_window_as_the_model(crop_mode):
    photo, ours = noise(12, 7).resize((600, 350)), preprocessing.parse({"crop_mode": crop_mode})
    difference = np.asarray(ours.crop(photo, zoom=2).reduce(2), float) - np.asarray(ours.crop(photo))
    assert np.abs(difference).mean() < 0.7


def test_a_grey_model_with_the_statistics_of_rgb_takes_their_average():
    ours = preprocessing.parse({"mean": (0.1, 0.2, 0.6), "std": (0.5,)}, channels=1)
    assert (ours.mean, ours.std) == (pytest.approx((0.3,)), (0.5,))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("input_size", 224),
        ("input_size", [3, 0, 224]),
        ("crop_pct", "0.9"),
        ("crop_pct", -1),
        ("crop_mode", "stretch"),
        ("interpolation", "random"),
        ("mean", [0.5, 0.5]),
        ("std", [1, 0, 1]),
    ],
)
def test_a_bad_field_is_named_with_its_value(field, value):
    with pytest.raises(ValueError, match="but must be") as error:
        preprocessing.parse({field: value})
    assert str(error.value).startswith(f"{field} is {value!r}")

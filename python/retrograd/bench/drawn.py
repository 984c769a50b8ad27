"""Layers drawn at random from all that people convolve, to find the shapes on which the kernels are slow.

A 1-D layer is a 2-D one with one row. Each kind is a function from a generator to a layer.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

from retrograd.bench.shapes import Layer

_LAYERS_PER_FIELD = 30
# These keep a call below about 30 ms, and its tensors below 128 MiB.
_MOST_FLOPS = 4e9
_MOST_ELEMENTS = 32 << 20

_Kind = Callable[[Random], Layer]


def _size(random: Random, least: int, most: int) -> int:
    """Draw so that each doubling is as likely as the next."""
    return round(math.exp(random.uniform(math.log(least), math.log(most))))


def _line(c_in: int, length: int, c_out: int, taps: int, *, pads: bool = True, dilation: int = 1) -> Layer:
    pad = (taps - 1) * dilation // 2 if pads else 0
    return Layer(c_in, 1, length, c_out, 1, taps, pad_w=pad, dilation=dilation)


def _waveform_encoder(random: Random) -> Layer:
    taps, stride = random.choice([(10, 5), (16, 8), (7, 1), (15, 1), (80, 4), (251, 1), (401, 160), (512, 4)])
    c_out = random.choice([16, 32, 64, 80, 128, 512])
    return replace(_line(random.choice([1, 1, 2]), _size(random, 3200, 160000), c_out, taps), stride=stride)


def _fourier_transform(random: Random) -> Layer:
    window = random.choice([256, 400, 512, 1024, 2048])
    hop = random.choice([160, window // 4, window // 2])
    return replace(_line(1, _size(random, 16000, 240000), window + 2, window, pads=False), stride=hop)


def _vocoder(random: Random) -> Layer:
    channels = random.choice([16, 32, 64, 128, 256])
    taps, dilation = random.choice([2, 3, 3, 7, 11]), random.choice([1, 3, 5, 9, 64, 512])
    return _line(channels, _size(random, 2000, 32000), random.choice([1, channels]), taps, dilation=dilation)


def _grouped_line(random: Random) -> Layer:
    channels = random.choice([64, 256, 512, 768])
    taps, stride, groups = random.choice(
        [(31, 1, channels), (3, 1, channels), (75, 1, channels), (41, 4, channels // 4), (128, 1, 16)]
    )
    return replace(_line(channels, _size(random, 200, 4000), channels, taps), stride=stride, groups=groups)


def _sentence(random: Random) -> Layer:
    embedding = random.choice([50, 100, 128, 300, 768])
    filters, words = random.choice([32, 100, 128, 256]), random.randint(2, 5)
    return Layer(random.choice([1, 1, 2]), _size(random, 20, 400), embedding, filters, words, embedding)


def _tokens(random: Random) -> Layer:
    c_in, c_out = random.choice([16, 70, 128, 300, 768]), random.choice([50, 100, 256, 512])
    return _line(c_in, _size(random, 16, 1000), c_out, random.randint(1, 7), pads=random.random() < 0.5)


def _sensors(random: Random) -> Layer:
    c_in, c_out = random.choice([1, 2, 3, 6, 9, 12]), random.choice([4, 16, 32, 64])
    taps, stride = random.choice([3, 5, 8, 16, 39, 50, 128]), random.choice([1, 1, 2, 6])
    return replace(_line(c_in, _size(random, 500, 30000), c_out, taps), stride=stride)


def _fir_filter(random: Random) -> Layer:
    channels, taps = random.choice([1, 2, 8, 22]), _size(random, 5, 1000)
    c_out, stride = channels * random.choice([1, 1, 2, 4]), random.choice([1, 1, 2, 4])
    return replace(_line(channels, _size(random, 4000, 500000), c_out, taps), stride=stride, groups=channels)


def _electrodes(random: Random) -> Layer:
    electrodes, samples = random.choice([22, 32, 64]), _size(random, 128, 2000)
    maps = random.choice([8, 16, 40])
    return random.choice(
        [
            Layer(
                1, electrodes, samples, maps, 1, random.choice([25, 64, 125]), pad_w=random.choice([0, 12])
            ),
            Layer(maps, electrodes, samples, 2 * maps, electrodes, 1, groups=maps),
            Layer(maps, electrodes, samples, maps, electrodes, 1),
        ]
    )


def _classifier(random: Random) -> Layer:
    taps, c_in = random.choice([3, 4, 5, 6, 7, 8, 14]), random.choice([6, 16, 50, 64, 256, 512])
    size = taps + random.choice([0, 0, 0, 1, 2])
    return Layer(c_in, size, size, random.choice([1, 10, 120, 256, 1024]), taps, taps)


def _global_depthwise(random: Random) -> Layer:
    size, channels = random.choice([7, 8, 14, 28]), random.choice([64, 128, 512])
    if random.random() < 0.5:
        return Layer(channels, size, size, channels, size, size, groups=channels)
    taps = random.choice([13, 21, 31])
    return Layer(channels, size, size, channels, taps, taps, 1, taps // 2, taps // 2, groups=channels)


def _template(random: Random) -> Layer:
    size = _size(random, 24, 128)
    taps = random.randint(size // 2, size)
    return Layer(random.choice([1, 3]), size, size, random.choice([1, 10, 64]), taps, taps)


def _patches(random: Random) -> Layer:
    patch, c_out = random.choice([2, 4, 8, 14, 16, 32]), random.choice([96, 192, 384, 768, 1024])
    size = patch * _size(random, 7, 56)
    return Layer(random.choice([1, 3, 3, 4]), size, size, c_out, patch, patch, patch)


def _overlapping_patches(random: Random) -> Layer:
    taps, stride = random.choice([(7, 4), (11, 4), (16, 10), (3, 2), (8, 4)])
    size, c_out = _size(random, 84, 512), random.choice([32, 64, 96, 768])
    return Layer(random.choice([1, 3, 4]), size, size, c_out, taps, taps, stride, taps // 2, taps // 2)


def _merged_patches(random: Random) -> Layer:
    patch, c_in = random.choice([2, 2, 4, 8]), random.choice([32, 64, 96, 192, 384])
    size = patch * _size(random, 4, 28)
    return Layer(c_in, size, size, c_in * random.choice([1, 2]), patch, patch, patch)


def _image(random: Random, c_in: int, c_out: int, taps: tuple[int, int]) -> Layer:
    height = _size(random, 256, 2048)
    width = random.choice([height, height * 4 // 3])
    pads = random.choice([(taps[0] // 2, taps[1] // 2)] * 2 + [(0, 0)])
    return Layer(c_in, height, width, c_out, *taps, 1, *pads)


def _image_filter(random: Random) -> Layer:
    channels, taps = random.choice([1, 2, 3, 3, 4]), random.choice([2, 3, 3, 5, 7, 11, 21])
    shape = random.choice([(taps, taps), (taps, taps), (1, taps), (taps, 1)])
    c_out, stride = channels * random.choice([1, 1, 1, 2, 4]), random.choice([1, 1, 2])
    return replace(_image(random, channels, c_out, shape), stride=stride, groups=channels)


def _image_layer(random: Random) -> Layer:
    c_in, c_out = random.randint(1, 4), random.choice([1, 2, 3, 3, 4, 8, 16, 32])
    taps = random.choice([1, 1, 3, 3, 5, 9])
    return replace(_image(random, c_in, c_out, (taps, taps)), stride=random.choice([1, 1, 2]))


def _image_head(random: Random) -> Layer:
    taps = random.choice([1, 1, 3, 3, 7])
    return _image(random, random.choice([8, 16, 32, 64]), random.randint(1, 4), (taps, taps))


_FIELDS: dict[str, list[_Kind]] = {
    "audio": [_waveform_encoder, _fourier_transform, _vocoder, _grouped_line],
    "text": [_sentence, _tokens],
    "signals": [_sensors, _fir_filter, _electrodes],
    "large_filters": [_classifier, _global_depthwise, _template],
    "patches": [_patches, _overlapping_patches, _merged_patches],
    "images": [_image_filter, _image_layer, _image_head],
}


def _draw(kind: _Kind, random: Random) -> Layer:
    while True:
        layer = replace(kind(random), n=random.choice([1, 2, 4, 8, 32, 256]))
        if layer.flops <= _MOST_FLOPS and layer.elements <= _MOST_ELEMENTS:
            return layer


def drawn_layers(seed: int) -> Iterator[Layer]:
    """Yield as many layers for each field, which is their `net`."""
    for field, kinds in _FIELDS.items():
        random = Random(f"{field} {seed}")
        for i in range(_LAYERS_PER_FIELD):
            yield replace(_draw(kinds[i % len(kinds)], random), net=field)

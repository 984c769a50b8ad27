"""The suites. Each is a generator that takes `Settings`, and yields tables and figures as it measures them.

They are named here as strings, since only a measuring process imports PyTorch or TensorFlow.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from retrograd.bench import zoo
from retrograd.bench.environment import AVX2_CAP


@dataclass(frozen=True)
class Suite:
    """`shapes` is the part of the workload that it reads; None where it has shapes of its own.

    `nets` are the networks that it has beyond the workload's.
    """

    function: str
    title: str
    shapes: Literal["layers", "activations", "resizes"] | None = None
    is_default: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    nets: tuple[str, ...] = ()


SUITES = {
    "channels-last": Suite("peers:channels_last", "Convolutions, channels-last", "layers", is_default=True),
    "channels-first": Suite(
        "peers:channels_first", "Convolutions, channels-first", "layers", is_default=True
    ),
    "batch-1": Suite("peers:batch_1", "Convolutions at batch 1", "layers"),
    "avx2": Suite("peers:avx2", "Convolutions, capped to AVX2", "layers", environment=AVX2_CAP),
    "others": Suite("peers:others", "Convolutions of other networks"),
    "cliffs": Suite("cliffs:drawn", "Convolutions drawn from every field"),
    "16-bit": Suite("variants:sixteen_bit", "Convolutions in 16 bits", "layers"),
    "fusion": Suite("variants:fusion", "Fused convolutions", "layers"),
    "threads": Suite("scaling:threads", "Two threads against one", "layers"),
    "batch": Suite("scaling:batch", "Ten times the batch", "layers"),
    "relu": Suite("streaming:relu", "ReLU", "activations", is_default=True),
    "batch-norm": Suite(
        "streaming:batch_norm", "Batch norm, all three outputs", "activations", is_default=True
    ),
    "resample": Suite("streaming:resample", "Resample", "resizes", is_default=True),
    "overhead": Suite("overhead:small_calls", "Small calls from Python"),
    "descriptors": Suite("overhead:descriptors", "Small calls through DirectML descriptors"),
    "enable": Suite("models:enable", "Backward pass under retrograd.torch.enable()"),
    "accelerate": Suite("models:accelerate", "Both passes under retrograd.torch.accelerate()"),
    "memory": Suite("models:memory", "Memory under retrograd.torch.accelerate()"),
    "compile": Suite("compiled:classifiers", "Both passes under our torch.compile back end"),
    "lpips": Suite("compiled:lpips", "LPIPS under our torch.compile back end", nets=("lpips",)),
    "zoo": Suite("compiled:every_model", "Many models under our torch.compile back end", nets=(*zoo.MODELS,)),
    "first-call": Suite("startup:first_calls", "The first calls of a model"),
    "refresh": Suite("startup:refresh", "Taking the snapshot anew with refresh()"),
    "cuda": Suite("cuda:operators", "On a CUDA device"),
    "tensorflow": Suite("tensorflow:plugin", "TensorFlow with the plugin", nets=("keras_mobilenet_v2",)),
}

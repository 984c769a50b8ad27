"""The shapes to measure: the built-in ones, or those of a user's CSV file."""

import math
import re
from dataclasses import MISSING, dataclass, field, fields, replace
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from retrograd.bench.spreadsheet import Record, read_records

Shape: TypeAlias = tuple[int, int, int, int]

_LARGEST_FILE = 16 << 20
_LARGEST_VALUE = 2**31 - 1
_BATCH = re.compile(r".*batch.*|mb|bs")
_SETTING = re.compile(r"[(\[]?[0-9]|(same|valid)$", re.IGNORECASE)


@dataclass(frozen=True)
class Layer:
    """A convolution. `h` and `w` are the size of dx, and `count` is how often the layer occurs in `net`."""

    c_in: int
    h: int
    w: int
    c_out: int
    kh: int
    kw: int
    stride: int = 1
    pad_h: int = 0
    pad_w: int = 0
    dilation: int = 1
    groups: int = 1
    count: int = 1
    n: int = 8
    net: str = "layers"

    def __post_init__(self) -> None:
        if self.c_in % self.groups or self.c_out % self.groups:
            raise ValueError(
                f"groups is {self.groups}, but must divide c_in {self.c_in} and c_out {self.c_out}"
            )
        if min(self.dy_shape) < 1:
            raise ValueError(
                f"a {self.kh}x{self.kw} filter with dilation {self.dilation} does not fit in"
                f" {self.h}x{self.w} with padding {self.pad_h}, {self.pad_w}"
            )

    @property
    def dx_shape(self) -> Shape:
        """N, C_in, H, W."""
        return self.n, self.c_in, self.h, self.w

    @property
    def dy_shape(self) -> Shape:
        """N, C_out, OH, OW."""

        def outputs(size: int, taps: int, padding: int) -> int:
            return (size + 2 * padding - (taps - 1) * self.dilation - 1) // self.stride + 1

        return self.n, self.c_out, outputs(self.h, self.kh, self.pad_h), outputs(self.w, self.kw, self.pad_w)

    @property
    def weight_shape(self) -> Shape:
        """C_out, C_in / groups, KH, KW."""
        return self.c_out, self.c_in // self.groups, self.kh, self.kw

    @property
    def elements(self) -> int:
        """How many values one call reads and writes."""
        return sum(map(math.prod, (self.dx_shape, self.dy_shape, self.weight_shape)))

    @property
    def flops(self) -> int:
        """The operations of the direct algorithm, whichever algorithm runs."""
        return 2 * math.prod(self.dy_shape) * math.prod(self.weight_shape[1:])

    def __str__(self) -> str:
        options = {"s": self.stride, "d": self.dilation, "g": self.groups}
        suffix = "".join(f" {letter}{value}" for letter, value in options.items() if value > 1)
        # Padding is named where it does not centre the filter.
        if (self.pad_h, self.pad_w) != tuple((taps - 1) * self.dilation // 2 for taps in (self.kh, self.kw)):
            suffix += f" p{self.pad_h}" if self.pad_h == self.pad_w else f" p{self.pad_h},{self.pad_w}"
        return f"{self.c_in}x{self.h}x{self.w} to {self.c_out} {self.kh}x{self.kw}{suffix}"


@dataclass(frozen=True)
class Activation:
    """A tensor for ReLU and per-channel batch norm."""

    n: int
    c: int
    h: int
    w: int

    @property
    def dx_shape(self) -> Shape:
        """N, C, H, W."""
        return self.n, self.c, self.h, self.w

    @property
    def elements(self) -> int:
        """How many values one call reads and writes."""
        return 3 * math.prod(self.dx_shape)

    def __str__(self) -> str:
        return "x".join(map(str, self.dx_shape))


@dataclass(frozen=True)
class Resize(Activation):
    """A resample of an activation to `out_h` by `out_w`."""

    out_h: int
    out_w: int
    use: str = ""

    @property
    def dy_shape(self) -> Shape:
        """N, C, OH, OW."""
        return self.n, self.c, self.out_h, self.out_w

    @property
    def elements(self) -> int:
        """How many values one call reads and writes."""
        return math.prod(self.dx_shape) + math.prod(self.dy_shape)

    def __str__(self) -> str:
        return f"{super().__str__()} to {self.out_h}x{self.out_w} {self.use}".strip()


@dataclass(frozen=True)
class Workload:
    """Shapes of each kind. A user's file holds one kind."""

    layers: list[Layer] = field(default_factory=list)
    activations: list[Activation] = field(default_factory=list)
    resizes: list[Resize] = field(default_factory=list)

    def at_batch(self, n: int) -> "Workload":
        """Return the same shapes with `n` images each."""
        return Workload(*([replace(shape, n=n) for shape in kind] for kind in vars(self).values()))


_Kind = TypeVar("_Kind", Layer, Activation, Resize)
_COLUMNS = list(dict.fromkeys(column.name for kind in (Layer, Resize) for column in fields(kind)))


def parse_workload(data: bytes) -> Workload:
    """Read a CSV file's bytes. Its columns say which kind of shape it holds."""
    records = read_records(data, _COLUMNS)
    columns = records[0].cells.keys()
    if columns & {"c_in", "c_out", "kh", "kw"}:
        return Workload(layers=_parse_rows(Layer, records))
    if columns & {"out_h", "out_w"}:
        return Workload(resizes=_parse_rows(Resize, records))
    return Workload(activations=_parse_rows(Activation, records))


def read_workload(path: Path) -> Workload:
    """Read a user's CSV file."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError(f"the file is larger than {_LARGEST_FILE >> 20} MiB")
        return parse_workload(data)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def standard_workload() -> Workload:
    """Return the shapes that the floors are set for. Depthwise layers form networks of their own."""
    dense = [replace(layer, n=2) if layer.net == "vgg16" else layer for layer in _built_in("conv").layers]
    depthwise = [replace(layer, net=f"{layer.net}_dw") for layer in _built_in("depthwise").layers]
    return Workload(dense + depthwise, _built_in("elementwise").activations, _built_in("resample").resizes)


def other_layers() -> list[Layer]:
    """Return the layers of networks that the kernels were not designed around."""
    return _built_in("others").layers


def _built_in(name: str) -> Workload:
    return parse_workload((resources.files("retrograd.bench") / "workloads" / f"{name}.csv").read_bytes())


def _parse_rows(kind: type[_Kind], records: list[Record]) -> list[_Kind]:
    present = records[0].cells.keys()
    absent = [column for column in fields(kind) if column.name not in present]
    if missing := [column.name for column in absent if column.default is MISSING]:
        raise ValueError(f"the header lacks {', '.join(missing)}")
    # "padding" or "strides" must not pass for a remark while the real column takes its default.
    defaulted = [column.name for column in absent if column.type is int]
    for name in sorted(present - {column.name for column in fields(kind)}):
        # Few files give a batch, so only a name like one is taken for it.
        meant = [each for each in defaulted if (each == "n") == bool(_BATCH.fullmatch(name))]
        if meant and any(_SETTING.match(row.cells[name]) for row in records):
            raise ValueError(f"the column {name} is unknown: remove it, or name it {' or '.join(meant)}")

    shapes = []
    for record in records:
        try:
            shapes.append(kind(**_arguments(kind, record)))
        except ValueError as error:
            raise ValueError(f"line {record.line}: {error}") from None
    return shapes


def _arguments(kind: type[_Kind], record: Record) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for column in fields(kind):
        if column.name not in record.cells:
            continue
        if column.type is str:
            arguments[column.name] = record.cells[column.name] or column.default
            continue
        value = arguments[column.name] = record.integer(column.name)
        least = 0 if column.name.startswith("pad_") else 1
        if not least <= value <= _LARGEST_VALUE:
            raise ValueError(f"{column.name} is {value}, but must be from {least} to {_LARGEST_VALUE}")
    return arguments

import csv
import importlib.util
import io
import platform
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrograd.bench import shapes
from retrograd.bench.shapes import Activation, Layer, Resize, parse_workload

HEADER = "net,c_in,h,w,c_out,kh,kw,stride,pad_h,pad_w,dilation,groups,count"
ROW = "réseau,1024,14,12,256,3,1,2,1,0,1,4,5"
PLAIN = f"{HEADER}\n{ROW}\n"
LAYER = Layer(1024, 14, 12, 256, kh=3, kw=1, stride=2, pad_h=1, groups=4, count=5, net="réseau")


def with_c_in(cell):
    return PLAIN.replace("1024", f'"{cell}"')


SAVED_FORMS = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "excel's separator line": "sep=;\n" + PLAIN.replace(",", ";"),
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "windows-1252": PLAIN.encode("cp1252"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "blank rows": f"\n{HEADER}\n,,,\n\n{ROW}\n,,,,,,,,,,,,\n",
    "title": f"My layers, measured today\n\n{PLAIN}",
    "comment": f"{HEADER}\n# stage 4\n{ROW}",
    "total row": f"{PLAIN}Total,1024,14,12,256,3,1,2,1,0,1,4,5\n",
    "header again": f"{PLAIN}{HEADER}\n",
    "spelled headings": f"{HEADER.upper().replace('_', ' ')}\n{ROW}",
    "spaces": PLAIN.replace(",", " ,\u00a0"),
    "empty columns": f",{HEADER},,\n,{ROW},,\n",
    "another column": f"{HEADER},ms\n{ROW},2.5\n",
    "decimal point": with_c_in("1024.0"),
    "decimal comma": with_c_in("1024,00"),
    "thousands comma": with_c_in("1,024"),
    "thousands space": with_c_in("1\u202f024"),
    "text cell": with_c_in("'1024"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_reads_the_same_however_it_was_saved(form):
    data = SAVED_FORMS[form]
    assert parse_workload(data if isinstance(data, bytes) else data.encode()).layers == [LAYER]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("hello\nworld\n", "no line names the columns"),
        ("PK\x03\x04rest", "workbook"),
        ("a\0b", "not text"),
        (HEADER, "no rows"),
        (PLAIN.replace(",kw", ",width"), "lacks kw"),
        (PLAIN.replace(",kw", ",KH"), "kh appears twice"),
        (PLAIN.replace("stride", "strides"), "column strides is unknown.*stride"),
        ("c_in,h,w,c_out,kh,kw,padding\n8,8,8,8,3,3,same", "column padding is unknown"),
        (f"{HEADER},Batch size\n{ROW},32", "column batch_size is unknown: remove it, or name it n$"),
        (with_c_in("1.02E+03"), "must be a whole number, in digits"),
        (f"{PLAIN}{ROW},7", "line 3: there are 14 cells"),
        (f"{PLAIN}net,8,8", "line 3: w is empty"),
        (with_c_in("many"), "line 2: c_in is 'many'"),
        (with_c_in("10.5"), "c_in is '10.5', but must be a whole number"),
        (with_c_in("4.000"), "two ways"),
        (with_c_in("0"), "c_in is 0, but must be from 1"),
        (with_c_in("9" * 5000), "must be a whole number"),
        (with_c_in("1022"), "groups is 4, but must divide c_in 1022"),
        ("c_in,h,w,c_out,kh,kw\n8,2,2,8,3,3", "3x3 filter .* does not fit in 2x2"),
        (f'{HEADER}\n"{"x" * 200_000}', "line 2: field larger"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_a_message_that_names_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse_workload(text.encode())


def test_layers_that_differ_only_in_padding_have_different_labels():
    labels = [str(Layer(4, 9, 9, 8, 3, 3, pad_h=h, pad_w=w)) for h, w in ((1, 1), (0, 0), (1, 0))]
    assert labels == ["4x9x9 to 8 3x3", "4x9x9 to 8 3x3 p0", "4x9x9 to 8 3x3 p1,0"]


def test_the_columns_say_which_shapes_a_file_holds():
    assert parse_workload(b"n,c,h,w\n1,2,3,4").activations == [Activation(1, 2, 3, 4)]
    assert parse_workload(b"n,c,h,w,out_w,out_h\n1,2,3,4,5,6").resizes == [Resize(1, 2, 3, 4, 6, 5)]
    assert parse_workload(b"c_in,h,w,c_out,kh,kw\n1,7,8,2,3,4").layers == [Layer(1, 7, 8, 2, 3, 4)]


sizes = st.integers(1, 5000)
layers = st.builds(
    Layer,
    c_in=sizes,
    h=st.integers(7, 5000),
    w=st.integers(7, 5000),
    c_out=sizes,
    kh=st.integers(1, 7),
    kw=st.integers(1, 7),
    pad_h=st.integers(0, 3),
    net=st.sampled_from(["a", "a,b", "a;b", 'say "x"', "網"]),
)


@given(
    st.lists(layers, min_size=1, max_size=4),
    st.permutations(list(asdict(LAYER))),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_what_a_csv_writer_wrote_is_read_back(layers, columns, delimiter, line_end, quoting, encoding):
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    writer.writeheader()
    writer.writerows(map(asdict, layers))
    assert parse_workload(text.getvalue().encode(encoding)).layers == layers


@given(
    st.integers(0, len(PLAIN)),
    st.integers(0, 8),
    st.binary(max_size=8) | st.text(',;"\n\r-.0').map(str.encode),
)
def test_a_damaged_file_gives_sound_shapes_or_one_line(start, cut, insert):
    data = PLAIN.encode()
    try:
        workload = parse_workload(data[:start] + insert + data[start + cut :])
    except ValueError as error:
        assert str(error).isprintable()
    else:
        assert workload.layers
        assert all(min(layer.dy_shape + layer.weight_shape) >= 1 for layer in workload.layers)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="Atheris has wheels for x86-64 only")
def test_a_short_fuzz_run_finds_no_fault(tmp_path, skip_outside_ci):
    if not importlib.util.find_spec("atheris"):
        skip_outside_ci("Atheris is not installed")
    seeds = [*SAVED_FORMS.values(), "n,c,h,w\n1,2,3,4", "use;n;c;h;w;out_h;out_w\nx;1;2;3;4;5;6"]
    for index, seed in enumerate(seeds):
        (tmp_path / str(index)).write_bytes(seed if isinstance(seed, bytes) else seed.encode())
    target = Path(__file__).with_name("fuzz_csv.py")
    options = ["-runs=2000", "-seed=1", "-max_len=512", "-timeout=60", f"-artifact_prefix={tmp_path}/"]
    result = subprocess.run([sys.executable, target, *options, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Done 2000 runs" in result.stderr


def test_the_built_in_layers_add_up_to_the_networks_known_cost():
    # torchvision gives 4.09 and 15.47 billion multiply-adds an image, with 0.002 and 0.124 in linear layers.
    layers = shapes.standard_workload().layers
    for net, batch, billions in [("resnet50", 8, 4.087), ("vgg16", 2, 15.346)]:
        flops = sum(layer.count * layer.flops for layer in layers if layer.net == net)
        assert flops / 2 / batch / 1e9 == pytest.approx(billions, abs=0.002)

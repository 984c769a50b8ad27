"""Photos as cameras and editors save them, and files that are no photos."""

import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms

from retrograd import cli
from retrograd._saliency import photo

ROWS, COLUMNS = np.mgrid[:48, :64]
PIXELS = np.stack([4 * COLUMNS, 5 * ROWS, 250 - 3 * COLUMNS], axis=-1).astype(np.uint8)
COLOUR = Image.fromarray(PIXELS)
GREY = np.asarray(COLOUR.convert("L"))


def assert_shows(path, expected, tolerance=2):
    actual = photo.read(path)
    assert (actual.mode, actual.size) == ("RGB", COLOUR.size)
    assert np.abs(np.asarray(actual, float) - np.atleast_3d(expected)).mean() <= tolerance


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("plain.jpg", COLOUR, PIXELS),
        ("plain.webp", COLOUR, PIXELS),
        ("cmyk.jpg", COLOUR.convert("CMYK"), PIXELS),
        ("cmyk.tif", COLOUR.convert("CMYK"), PIXELS),
        ("opaque.png", COLOUR.convert("RGBA"), PIXELS),
        ("palette.gif", COLOUR.quantize(256), np.asarray(COLOUR.quantize(256).convert("RGB"))),
        ("lab.tif", COLOUR.convert("LAB"), PIXELS),
        ("grey.jpg", Image.fromarray(GREY), GREY),
        ("grey_alpha.png", Image.fromarray(GREY).convert("LA"), GREY),
        ("bilevel.png", Image.fromarray(GREY > 128), (GREY > 128) * 255),
        ("16_bit.png", Image.fromarray(GREY.astype("<u2") * 257), GREY),
        ("16_bit_big_endian.tif", Image.fromarray((GREY.astype("u2") * 256).astype(">u2")), GREY),
        ("float.tif", Image.fromarray(GREY.astype("f") / 255), GREY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_formats(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert_shows(tmp_path / name, expected)


def test_16_bit_colour(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 64 48 65535 " + (PIXELS.astype("u2") * 257).astype(">u2").tobytes())
    assert_shows(tmp_path / "a.ppm", PIXELS, 0)


@pytest.mark.parametrize(
    ("stored", "photometric"),
    [
        (~(GREY.astype("u2") * 257), "miniswhite"),
        (GREY.astype("i2") * 128, "minisblack"),
        (GREY.astype("u4") * 0x01010101, "minisblack"),
    ],
    ids=["white is zero", "signed", "32-bit"],
)
def test_the_tags_of_a_deep_grey_tiff_say_what_white_is(tmp_path, stored, photometric):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric=photometric)
    assert_shows(tmp_path / "a.tif", GREY)


def write_16_bit_png(path, values):
    """Pillow writes these in grey only."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, (0, 4, 2, 6)[channels - 1])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def in_bits(pixels, bits):
    return np.rint(np.atleast_3d(pixels) * ((2**bits - 1) / 255)).astype("u2")


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("opacity", ["none", "as deep", "16-bit"])
@pytest.mark.parametrize("pixels", [GREY, PIXELS], ids=["grey", "colour"])
def test_a_16_bit_png_is_read_at_the_depth_that_it_holds(tmp_path, capsys, pixels, opacity, bits):
    values, expected = in_bits(pixels, bits), np.atleast_3d(pixels)
    if opacity != "none":
        alpha = np.where(COLUMNS < 32, 255, 51)
        values = np.dstack([values, in_bits(alpha, bits if opacity == "as deep" else 16)])
        expected = 255 - (255 - expected) * alpha[..., None] / 255
    write_16_bit_png(tmp_path / "a.png", values)
    assert_shows(tmp_path / "a.png", expected, 0.3)
    lines = capsys.readouterr().err.splitlines()
    assert [line.endswith(f"read as {bits}-bit") for line in lines] == [True] * (bits < 16)


@pytest.mark.parametrize("options", [{}, {"byteorder": ">"}, {"compression": "zlib"}, {"rowsperstrip": 8}])
@pytest.mark.parametrize("pixels", [GREY, PIXELS], ids=["grey", "colour"])
def test_so_is_a_16_bit_tiff(tmp_path, capsys, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", in_bits(pixels, 12).squeeze(), **options)
    assert_shows(tmp_path / "a.tif", pixels, 0)
    assert "read as 12-bit" in capsys.readouterr().err


def test_in_another_format_12_bits_in_16_get_a_warning(tmp_path, capsys):
    (tmp_path / "a.ppm").write_bytes(b"P6 64 48 65535 " + in_bits(PIXELS, 12).astype(">u2").tobytes())
    photo.read(tmp_path / "a.ppm")
    assert "12 bits in 16" in capsys.readouterr().err


def test_a_black_16_bit_photo_stays_black(tmp_path, capsys):
    write_16_bit_png(tmp_path / "a.png", 0 * PIXELS)
    assert_shows(tmp_path / "a.png", 0 * PIXELS, 0)
    assert capsys.readouterr().err == ""


def test_a_jpeg_of_200_megapixels_is_decoded_at_an_eighth_of_its_size(tmp_path):
    limit = Image.MAX_IMAGE_PIXELS
    Image.new("L", (16320, 12240), 90).save(tmp_path / "a.jpg")
    assert photo.read(tmp_path / "a.jpg").getcolors() == [(2040 * 1530, (90, 90, 90))]
    assert limit == Image.MAX_IMAGE_PIXELS


def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path):
    COLOUR.resize((2800, 2100)).save(tmp_path / "a.jpg")
    decoded = photo.read(tmp_path / "a.jpg")
    assert decoded.size == (1400, 1050)
    assert np.abs(np.asarray(decoded.resize(COLOUR.size), float) - PIXELS).mean() < 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    stored = PIXELS[:, ::-1] if orientation in (2, 3, 6, 7) else PIXELS
    stored = stored[::-1] if orientation in (3, 4, 7, 8) else stored
    stored = stored.swapaxes(0, 1) if orientation > 4 else stored
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(stored).save(tmp_path / f"a.{suffix}", exif=exif)
    assert_shows(tmp_path / f"a.{suffix}", PIXELS)


def test_odd_exif_data_does_not_spoil_a_photo(tmp_path):
    left = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    text_for_a_number = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + left + text_for_a_number + bytes(4)
    Image.fromarray(np.rot90(PIXELS)).save(tmp_path / "a.jpg", exif=exif)
    assert_shows(tmp_path / "a.jpg", PIXELS)
    COLOUR.save(tmp_path / "a.png", exif=b"Exif\0\0not EXIF data")
    assert_shows(tmp_path / "a.png", PIXELS)


def test_what_is_transparent_turns_white(tmp_path):
    Image.fromarray(np.dstack([PIXELS, (COLUMNS < 32) * np.uint8(255)])).save(tmp_path / "a.png")
    assert_shows(tmp_path / "a.png", np.where(COLUMNS[..., None] < 32, PIXELS, 255), 0)


@pytest.mark.parametrize("image", [COLOUR, COLOUR.quantize(256)], ids=["colour", "palette"])
def test_a_colour_profile_is_applied_and_a_damaged_one_ignored(tmp_path, image):
    pixels = np.asarray(image.convert("RGB"))
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_for_blue = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    for profile, expected in ((red_for_blue, pixels[..., ::-1]), (b"not a profile", pixels)):
        image.save(tmp_path / "a.png", icc_profile=profile)
        assert_shows(tmp_path / "a.png", expected)


def encoded(image_format):
    COLOUR.save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def as_tiff(pixels, **options):
    tifffile.imwrite(buffer := io.BytesIO(), pixels, photometric="rgb", **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"some notes", "not an image"),
        (b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
        (encoded("JPEG")[:-100], "incomplete"),
        (encoded("PNG")[:-60], "incomplete"),
        (encoded("BMP")[:18] + struct.pack("<ii", 10**5, 10**5) + encoded("BMP")[26:], "limit of 300000000"),
        (as_tiff(PIXELS.astype("f")), "32-bit colour"),
        (as_tiff(PIXELS.transpose(2, 0, 1).astype("u2"), planarconfig="separate"), "plane per channel"),
    ],
    ids=["missing", "empty", "text", "heic", "cut jpeg", "cut png", "huge", "float", "planar"],
)
def test_anything_else_gets_one_line_with_the_cause(tmp_path, capsys, content, cause):
    path = tmp_path / "photo.jpg"
    if content is not None:
        path.write_bytes(content)
    assert cli.main(["saliency", str(path), "-o", str(tmp_path / "out.png")]) == 1
    (line,) = capsys.readouterr().err.replace(str(path), "PHOTO").splitlines()
    assert "PHOTO" in line
    assert cause in line

import struct
import zipfile
import zlib

import numpy as np
import pytest
import soundfile
from PIL import Image

from trait_jax import limits
from trait_jax.readers import Expected, read_inputs

VALUES = np.float32([[1.5, -2, 1234.25], [0.125, 30, 5]])
CLEAN = "a,b,c\n1.5,-2,1234.25\n0.125,30,5\n"


def read(tmp_path, content, **expected):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_inputs(path, Expected(**expected))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN[6:],
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("a,", "Größe (°C),").encode("cp1252"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "  "),
        CLEAN.replace("\n", ",,\n") + ",,,,\n\n",
        "Readings, 2024 edition\n\n" + CLEAN + "\nSource: the lab\n",
        "# " + CLEAN,
        CLEAN.replace("c\n", "c\nkg,-,-\n"),
        CLEAN.replace("-2", "(2)"),
        "sep=;\na;b;c\n1,5;-2;1.234,25\n0,125;30;5\n",
        'a,b,c\n"1.5","\N{MINUS SIGN}2","1,234.25"\n1.25e-1,+30,5.\n',
        ",a,b,c\n0,1.5,-2,1234.25\n1,0.125,30,5\n",
        "0,1,2\n" + CLEAN[6:],
        ",0,1,2\n0,1.5,-2,1234.25\n1,0.125,30,5\n",
    ],
)
def test_a_csv_as_people_save_it(tmp_path, content):
    np.testing.assert_array_equal(read(tmp_path, content).x, VALUES)


def test_missing_values_keep_their_row(tmp_path):
    x = read(tmp_path, "a,b,c\n1,,3\n4,5,\n#N/A,8,9\n").x
    np.testing.assert_array_equal(x, [[1, np.nan, 3], [4, 5, np.nan], [np.nan, 8, 9]])


def test_a_label_column_is_taken_out(tmp_path):
    loaded = read(tmp_path, CLEAN, label="B")
    np.testing.assert_equal(
        (loaded.x, loaded.y, loaded.columns), (VALUES[:, ::2], VALUES[:, 1], ("a", "c"))
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1,234;5\n2,500;6\n", "line 2: 1,234 .*--decimal"),
        ("a,b\n1,2\n3,oops\n", "line 3 has 'oops' in column 'b'"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "line 4 has 'Total'"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "line 3 has 3 values"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8\n", "line 4 has 2 values"),
        ("a,b\n1,2\n#DIV/0!,4\n", "line 3 has '#DIV/0!'"),
        ("a,a\n1,2\n", "twice"),
        ("0,1\n5,6\n", "header or data"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_an_ambiguous_or_broken_csv_names_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_the_decimal_mark_can_be_named(tmp_path):
    assert read(tmp_path, "a;b\n1,250;5\n", decimal=",").x.tolist() == [[1.25, 5]]


def test_npz_arrays_are_found_or_listed(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X=VALUES, y=[0, 1])
    assert read_inputs(path, Expected()).y.tolist() == [0, 1]
    np.savez(path, x_train=VALUES + 1, x_test=VALUES, y_test=[0, 1])
    with pytest.raises(ValueError, match=r"x_train.*--array"):
        read_inputs(path, Expected())
    loaded = read_inputs(path, Expected(array="x_test"))
    np.testing.assert_equal((loaded.x, loaded.y), (VALUES, [0, 1]))


def test_array_headers_are_not_trusted(tmp_path, monkeypatch):
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": (10**6,) * 2}
        )
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.write(tmp_path / "huge.npy", "x.npy")
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez_compressed(tmp_path / "zeros.npz", x=np.zeros(10**6))
    monkeypatch.setattr(limits, "INPUT_BYTES", 10**6)
    for name, message in (
        ("huge.npy", "cut short"),
        ("huge.npz", "cut short"),
        ("objects.npy", "pickled"),
        ("zeros.npz", "limit"),
    ):
        with pytest.raises(ValueError, match=message):
            read_inputs(tmp_path / name, Expected())


def test_images_in_any_encoding_read_alike(tmp_path):
    grey = np.random.default_rng(0).integers(256, size=(4, 6), dtype=np.uint8)
    image, turned = Image.fromarray(grey), Image.Exif()
    turned[274] = 6
    image.save(tmp_path / "1.png")
    image.convert("RGBA").save(tmp_path / "2.PNG")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "3.png")
    image.convert("P").save(tmp_path / "9.bmp")
    image.rotate(90, expand=True).save(tmp_path / "10.png", exif=turned)
    (tmp_path / "._1.png").write_text("left by a file browser")
    loaded = read_inputs(tmp_path, Expected())
    assert loaded.names == ["1.png", "2.PNG", "3.png", "9.bmp", "10.png"]
    np.testing.assert_allclose(
        loaded.x, np.broadcast_to(grey[..., None] / 255, (5, 4, 6, 3)), atol=1e-6
    )

    Image.new("L", (5, 5)).save(tmp_path / "11.png")
    with pytest.raises(ValueError, match=r"11\.png is 5x5"):
        read_inputs(tmp_path, Expected())


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "bomb.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(ValueError, match="limit"):
        read_inputs(tmp_path, Expected())


def test_wav_files_of_any_depth_with_labels_from_folders(tmp_path):
    wave = np.sin(np.arange(400) / 9) / 2
    for label, subtype in enumerate(("PCM_16", "PCM_24", "FLOAT")):
        (tmp_path / str(label)).mkdir()
        soundfile.write(tmp_path / str(label) / "a.wav", wave, 8000, subtype)
    loaded = read_inputs(tmp_path, Expected())
    np.testing.assert_allclose(loaded.x, [wave] * 3, atol=1e-4)
    assert loaded.y.tolist() == [0, 1, 2]
    soundfile.write(tmp_path / "2" / "b.wav", wave, 16000)
    with pytest.raises(ValueError, match="16000 Hz"):
        read_inputs(tmp_path, Expected())

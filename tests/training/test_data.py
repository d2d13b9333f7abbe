"""Data files as people save them give the clean file's numbers, or a message with the cause."""

import numpy as np
import openpyxl
import pytest
from scipy.io import savemat

from nsmgen import UserError
from nsmgen.data import read_table

U, Y = [1.5, -2.25, 3.0], [0.5, 10.0, -0.125]
CLEAN = "u,y\n1.5,0.5\n-2.25,10\n3,-0.125\n"
BODY = CLEAN.partition("\n")[2]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(path, *choices):
    table = read_table(path)
    return [column.read(slice(None)).tolist() for each in choices for column in table.pick(each)]


def read_text(folder, content, *choices):
    (folder / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(folder / "data.csv", *choices)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", "   ", ", ", " \t ")),
        EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        EUROPEAN.replace(";", " "),
        '"u","y"\n"1,5","0,5"\n"-2,25","10"\n"3","-0,125"\n',
        '"u","y",\n' + BODY.replace("\n", ",\n") + "\n",
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("utf-16"),
        ("Température à l'entrée\n" + EUROPEAN).encode("cp1252"),
        "Rig 4, run 2\nTs,4\n\n" + CLEAN,
        "Rig 4,\n,\n" + CLEAN + ",\n,\n",
        "sep=;\n" + EUROPEAN,
        "u,y\nV,mm\n" + BODY,
        "u (V),y [mm]\n" + BODY,
        "# u y\n" + BODY.replace(",", " "),
        "% from the rig\nu,y\n1.5,0.5\n# paused\n\n-2.25,10\n3,-0.125",
        ",u,y\n0,1.5,0.5\n1,-2.25,10\n2,3,-0.125\n",
        't,u,y,note\n1 May 10:00,1.5,0.5,"a, b"\n1 May 10:01,-2.25,10,\n1 May 10:02,3,-0.125,c\n',
        "u,y\n1.5e0,+.5\n\u22122.25,1E+1\n3.,-0.125\n",
    ],
)
def test_text_with_a_header(content, tmp_path):
    assert read_text(tmp_path, content, "u", "y") == [U, Y]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_names_beyond_ascii(encoding, tmp_path):
    assert read_text(tmp_path, f"débit,T °C\n{BODY}".encode(encoding), "débit", "T °C") == [U, Y]


def test_a_titles_comma_does_not_choose_the_separator(tmp_path):
    content = "Rig 4, May\n" + BODY.replace(",", " ") * 9
    assert read_text(tmp_path, content, "1,2") == [U * 9, Y * 9]


@pytest.mark.parametrize("title", ["", "A title\n", "Run 7\n\n", "# a comment\n"])
@pytest.mark.parametrize("separator", [",", ";", "\t", "  "])
def test_text_without_a_header(title, separator, tmp_path):
    assert read_text(tmp_path, title + BODY.replace(",", separator), "1,2") == [U, Y]


@pytest.mark.parametrize(
    "content",
    ["y\n0,5\n10\n-0,125\n", "y\n0,5\n10,0\n-0,125\n", "0.5\n10\n-0.125", "y\n0.5\n10\n-.125"],
)
def test_one_column(content, tmp_path):
    assert read_text(tmp_path, content, "1") == [Y]


@pytest.mark.parametrize(
    "content",
    [
        "u,y\n1,\n2,5\n3,\n",
        "u;y\n1;NA\n2;5\n3;#N/A\n",
        "u y\n1 nan\n2 5\n3 NaN\n",
        "u\ty\tz\n1\t\t7\n2\t5\t7\n3\t\t7\n",
        "y\nNaN\n5\nNaN\n",
    ],
)
def test_missing_values_keep_their_rows(content, tmp_path):
    np.testing.assert_equal(read_text(tmp_path, content, "y"), [[np.nan, 5, np.nan]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no numbers"),
        ("u,y\n", "no numbers"),
        (bytes(range(256)), "not text"),
        (CLEAN + BODY * 9 + "1\0,2\n", "NUL"),
        (CLEAN.replace("1.5", "1.5x"), r"data.csv:2: '1.5x' in the column u is not a plain number"),
        (CLEAN.replace("10", "1_0"), "data.csv:3: '1_0'"),
        *(
            (CLEAN.replace("-2.25", error), f"data.csv:3: '{error[:4]}.* is not a plain number")
            for error in ("#DIV/0!", "#VALUE!", "#NAME?", "#NV", "#¡REF!", "#####")
        ),
        (CLEAN + CLEAN, "data.csv:5: 'u'"),
        (CLEAN.replace(".", ","), "data.csv:2: this row has 4 cells.*decimal comma"),
        (CLEAN.replace("-2.25,", ""), "data.csv:3: this row has 1 cell"),
        (CLEAN.replace("1.5,", ""), "data.csv:2: this row has 1 cell"),
        ('u,y\n"1,234",1\n"2,500",2\n', "decimal mark or a thousands separator"),
        ("u;y\n1.234;0,5\n999;1,5\n", "decimal mark or a thousands separator"),
        ("u;y\n1.234,5;1\n2;3\n", "not a plain number"),
        ("u,u,y\n1,2,3\n", "2 columns called u"),
        ("name,u,y\na,1,2\nb,3,4\nTotal,4,6\n", "data.csv:4: this row, 'Total', is a summary"),
        (BODY, "no column u; it has no header"),
    ],
)
def test_what_cannot_be_read_is_explained(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read_text(tmp_path, content, "u", "y")


@pytest.mark.parametrize("content", ["y\n1\n\n3\n", "u,y\n1,1\n,\n3,3\n"])
def test_an_empty_row_is_a_missing_sample(content, tmp_path):
    np.testing.assert_equal(read_text(tmp_path, content, "y"), [[1, np.nan, 3]])


def test_matlab_and_numpy_files(tmp_path):
    savemat(tmp_path / "4.mat", {"u": U, "y": Y, "Ts": 4}, format="4")
    savemat(tmp_path / "5.mat", {"note": "text", "u": U, "y": Y}, oned_as="column")
    savemat(tmp_path / "nested.mat", {"rig": {"u": U, "y": Y}})
    np.savez(tmp_path / "data.npz", u=U, y=Y)
    np.save(tmp_path / "data.npy", np.column_stack([U, Y]))
    for name in ("4.mat", "5.mat", "data.npz"):
        assert read(tmp_path / name, "u", "y") == [U, Y]
    assert read(tmp_path / "nested.mat", "rig.u,rig.y") == [U, Y]
    assert read(tmp_path / "data.npy", "1,2") == [U, Y]


def test_a_workbook_with_a_title_and_an_offset_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in [
        ["Rig 4"],
        [],
        [None, "u", "y"],
        *([None, u, y] for u, y in zip(U, Y, strict=True)),
    ]:
        sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    assert read(tmp_path / "data.xlsx", "u", "y") == [U, Y]


@pytest.mark.parametrize("name", ["data.mat", "data.npz", "data.xlsx"])
def test_a_damaged_binary_file(name, tmp_path):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(UserError, match=f"{name} cannot be read"):
        read_table(tmp_path / name)

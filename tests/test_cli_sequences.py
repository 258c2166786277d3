"""The signal and spectrum files of `pinsker simulate`."""

import json

import numpy as np
import pytest

import pinsker as pk
from pinsker._cli import main
from pinsker._cli.sequences import load_sequences

COMMAND = ["simulate", "--backend", "numpy", "--replications", "20", "--json"]


@pytest.fixture
def read_sequences(tmp_path):
    def read_text(text, decimal_mark=None):
        path = tmp_path / "values.csv"
        path.write_bytes(text.encode())
        (sequences,) = load_sequences([[str(path)]], 0, "utf-8-sig", decimal_mark)
        return [values.tolist() for values in sequences.values()]

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "4\n2.5\n0.5\n",
        "\n4\n2,5\n0,5\n\n\n",
        "\ufefftheta\r\n4\r\n2.5\r\n0.5",
        "my signal\n4,0\n2,5\n0,5",
        "4, 2.5, 0.5",
        "4;2,5;0,5",
        "4 2.5  0.5 ",
        "k,theta\n1,4\n2,2.5\n3,0.5",
        ",theta,\n0,4,\n1,2.5,\n2,0.5,",
        "k,theta,note\n1,4,ok\n,,\n\n2,2.5,\n3,0.5,ok",
        "Signal\n\nk;θ\n1;4\n2;2,5\n3;0,5",
        "# a comment\n0  4  # another\n#third\n1  2.5\n2  0.5",
        "## Comment\n4\n# no coordinate\n2.5\n0.5",
        "theta\n400%\n250%\n50%",
        "4.0D+00\n2.5d0\n5E-1",
    ],
)
def test_file_formats_give_the_same_sequence(read_sequences, text):
    assert read_sequences(text) == [[4, 2.5, 0.5]]


@pytest.mark.parametrize(
    ("text", "decimal_mark", "expected"),
    [
        ("a\tb\n1,200\t5.5\n900.25\t3.5", None, [[1200, 900.25], [5.5, 3.5]]),
        ("a\tb\n1,200\t5,5\n900\t3", None, [[1.2, 900], [5.5, 3]]),
        ("1.234\n5.678", None, [[1.234, 5.678]]),
        ("4,5\n2,5", ",", [[4.5, 2.5]]),
        ("4,5\n2,5", ".", [[4, 2], [5, 5]]),
        ("a,b\n4,5\n2,5", None, [[4, 2], [5, 5]]),
    ],
)
def test_decimal_mark(read_sequences, text, decimal_mark, expected):
    assert read_sequences(text, decimal_mark) == expected


@pytest.mark.parametrize(
    "cell", ["", " ", "NA", "#N/A", "####", "#¡DIV/0!", "#ДЕЛ/0!", "Err:502", "1.O", "inf", '"5']
)
@pytest.mark.parametrize("template", ["theta\n{}\n1\n0.5", "1\n{}\n0.5", "a,b\n{0},{0}\n1,3\n5,2"])
def test_invalid_cell_is_never_dropped(read_sequences, template, cell):
    with pytest.raises(ValueError, match="Line 2 of"):
        read_sequences(template.format(cell))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#N/A\n4\n1", "Line 1 of"),
        ("1.O\n4\n1", "Line 1 of"),
        ("4,,1.5", "Line 1 of"),
        ("theta\nlarge\n4\n1", "Line 2 of"),
        ("4,1\n2.5\n", "Line 2 of"),
        ("k,theta\n1,4\n2\n3,5", "Line 3 of"),
        ("4,5\n2,5\n", "decimal marks or delimiters"),
        ("1.234\n987", "may be 1.234 or 1234"),
        ("a,a\n4,1.5\n2,3", "the same name"),
        ("", "holds no sequence"),
        ("theta\n", "holds no sequence"),
    ],
)
def test_invalid_file_is_rejected(read_sequences, text, message):
    with pytest.raises(ValueError, match=message):
        read_sequences(text)


def test_npy_rows_are_sequences(tmp_path):
    np.save(path := tmp_path / "values.npy", [[4, 2, 1], [3, 1, 0]])
    (sequences,) = load_sequences([[str(path), "flat:2"]], 0, "utf-8", None)
    assert {name: values.tolist() for name, values in sequences.items()} == {
        f"{path}:1": [4, 2, 1],
        f"{path}:2": [3, 1, 0],
        "flat:2": [2, 2, 2],
    }


@pytest.mark.parametrize("array", [None, [], ["a"], [1j], [{}], np.ones((2, 2, 2))])
def test_invalid_npy_error_names_the_file(tmp_path, capsys, array):
    (path := tmp_path / "values.npy").touch()
    if array is not None:
        np.save(path, array)
    with pytest.raises(SystemExit, match="2"):
        main([*COMMAND, "--signal", str(path)])
    assert str(path) in capsys.readouterr().err


def test_files_and_reading_options_reach_the_study(tmp_path, capsys):
    (path := tmp_path / "values.csv").write_text("4,0\n2,5\n0,5", "utf-16")
    options = ["--noise", "1", "--encoding", "utf-16", "--decimal", "comma"]
    main([*COMMAND, "--signal", str(path), "--spectrum", str(path), "flat:1", *options])
    records = json.loads(capsys.readouterr().out)["results"]
    values = np.array([4, 2.5, 0.5])
    expected = [pk.theory.cutoff_risks(values, 1, spectrum=b).min() for b in (values, None)]
    assert [record["oracle_risk"] for record in records[::2]] == pytest.approx(expected)

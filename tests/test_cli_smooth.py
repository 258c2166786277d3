"""`pinsker smooth`, on tables as spreadsheets save them."""

import csv
import io

import numpy as np
import pytest

import pinsker as pk
from pinsker._cli import main
from pinsker._cli import smooth as smooth_command
from pinsker._cli.cells import parse_number

DAYS = np.datetime64("2024-01-20") + (np.arange(40) ** 2 // 10 + np.arange(40)).astype("m8[D]")
Y = (1500 * np.sin(np.arange(40) / 7) + np.random.default_rng(0).normal(0, 50, 40)).round(2)
Y[20] += 2000
COLUMN_OPTIONS = ["--x", "date", "--y", "sales"]


def format_table(date_format="%Y-%m-%d", value_format="{:.2f}"):
    rows = (
        f"{day.item():{date_format}},{value_format.format(y)}\n"
        for day, y in zip(DAYS, Y, strict=True)
    )
    return "date,sales\n" + "".join(rows)


TABLE = format_table()


@pytest.fixture
def run_smooth(tmp_path, capsys):
    def run_on_text(text, *options, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        assert main(["smooth", str(tmp_path / "data.csv"), *map(str, options)]) == 0
        return capsys.readouterr().out

    return run_on_text


def get_cells(text, name, delimiter=","):
    return [row[name] for row in csv.DictReader(io.StringIO(text), delimiter=delimiter)]


def get_numbers(text, name, delimiter=","):
    return [float(cell.replace(",", ".") or "nan") for cell in get_cells(text, name, delimiter)]


def test_output_matches_the_library(run_smooth):
    text = run_smooth(TABLE, *COLUMN_OPTIONS, "--level", 0.8)
    fit = pk.smooth(Y, x=DAYS)
    expected = [fit.estimate, *fit.interval(0.8), fit.noise, fit.outliers]
    names = ["estimate", "lower", "upper", "noise", "outlier"]
    assert fit.outliers[20]
    for name, values in zip(names, expected, strict=True):
        np.testing.assert_allclose(get_numbers(text, f"sales_{name}"), values, atol=1e-6)


EQUIVALENT_TABLES = {
    "Windows": ("\ufeff" + TABLE.replace("\n", "\r\n"), ",", []),
    "title": ('"Q1" report, 2024\n\n' + TABLE.replace("\n", ",\n") + ",,\n", ",", []),
    "blank rows": (TABLE.replace("\n", "\n,\n\n"), ",", []),
    "semicolons": (TABLE.replace(",", ";").replace(".", ","), ";", []),
    "tabs": (TABLE.replace(",", "\t").replace("date", " Date "), "\t", []),
    "thousands": (format_table(value_format='"{:,.2f}"'), ",", []),
    "currency": (format_table(value_format='"${:,.2f}"'), ",", []),
    "minus sign": (TABLE.replace("2024-", "2024/").replace(",-", ",−"), ",", []),
    "compact dates": (format_table("%Y%m%d"), ",", []),
    "day first": (format_table("%d.%m.%Y"), ",", []),
    "month first": (format_table("%m/%d/%Y %I:%M %p"), ",", []),
    "month names": (format_table("%d-%b-%y"), ",", []),
    "date format": (format_table("%d.%m.%y"), ",", ["--date-format", "%d.%m.%y"]),
}


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_file_formats_give_the_same_estimate(run_smooth, name):
    text, delimiter, options = EQUIVALENT_TABLES[name]
    actual = get_numbers(run_smooth(text, *COLUMN_OPTIONS, *options), "sales_estimate", delimiter)
    np.testing.assert_allclose(actual, pk.smooth(Y, x=DAYS).estimate, atol=1e-6)


@pytest.mark.parametrize(
    ("cell", "decimal_mark", "expected"),
    [
        ("-5%", ".", -0.05),
        ("12,5\u00a0%", ",", 0.125),
        ("-$1,200.50", ".", -1200.5),
        ("$-3", ".", -3),
        ("($1,200.50)", ".", -1200.5),
        ("$ (7.25)", ".", -7.25),
        (" $    -   ", ".", 0),
        ("-1.200,50 €", ",", -1200.5),
        ("R$ 9,90", ",", 9.9),
        ("CHF 1’200.50", ".", 1200.5),
        ("1 200,50 kr", ",", 1200.5),
        ("₹12,34,567.00", ".", 1234567),
        ("15.5-", ".", -15.5),
        ("1.5e-3", ".", 0.0015),
    ],
)
def test_formatted_number(cell, decimal_mark, expected):
    assert float(parse_number(cell).to_decimal(decimal_mark)) == expected


@pytest.mark.parametrize("cell", ["-", "5 kg", "$5%", "(5", "--5", "1-2", "1,2,3", "12.5¹", "1_0"])
def test_text_is_not_a_number(cell):
    assert parse_number(cell) is None


def test_percentages_are_fractions_and_are_written_as_percentages(run_smooth):
    text = run_smooth(format_table(value_format="{:.2f}%"), *COLUMN_OPTIONS, "--noise", 0.5)
    cells = get_cells(text, "sales_estimate")
    assert all(cell.endswith("%") for cell in cells)
    expected = pk.smooth(Y, x=DAYS, noise=50).estimate
    np.testing.assert_allclose([float(cell[:-1]) for cell in cells], expected, atol=1e-6)


@pytest.mark.parametrize(
    "template", ["y\n{}\n{}", "y,k\n{},a\n{},b", "y;k\n{};a\n{};b", "y\tk\n{}\ta\n{}\tb"]
)
def test_ambiguous_digit_groups_are_rejected_under_every_delimiter(run_smooth, capsys, template):
    with pytest.raises(SystemExit):
        run_smooth(template.format("1.234", "987"), "--y", "y", "--noise", 1)
    assert "may be 1.234 or 1234; pass --decimal" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "delimiter", "options", "expected"),
    [
        ("y;k\n1.234;a\n987;b", ";", ["--decimal", "comma"], [1234, 987]),
        ("y;k\n1.234;0,5\n987;1", ";", ["--x", "k"], [1234, 987]),
        ("y,k\n1.234,a\n9.876,b", ",", [], [1.234, 9.876]),
        ("y;k\n1,234;a\n9,876;b", ";", [], [1.234, 9.876]),
        ('y,k\n"$1,234",a\n$987,b', ",", [], [1234, 987]),
    ],
)
def test_digit_groups_are_resolved(run_smooth, text, delimiter, options, expected):
    output = run_smooth(text, "--y", "y", "--noise", 1e-3, *options)
    np.testing.assert_allclose(get_numbers(output, "y_estimate", delimiter), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("note", "options", "expected_mark"),
    [("a", [], ","), ("0.5", [], "."), ("a", ["--decimal", "point"], ".")],
)
def test_output_mark_for_integers_in_a_semicolon_file(run_smooth, note, options, expected_mark):
    text = run_smooth(f"y;note\n1;{note}\n4;\n2;\n", "--y", "y", "--noise", 1.5, *options)
    assert get_cells(text, "y_noise", ";") == [f"1{expected_mark}5"] * 3


def test_comma_separated_output_has_decimal_points(run_smooth):
    text = run_smooth('y,ids\n1,"1,2"\n4,\n2,\n', "--y", "y", "--noise", 1.5)
    assert get_cells(text, "y_noise") == ["1.5"] * 3


def test_single_column_with_decimal_commas_and_gaps(run_smooth):
    text = run_smooth("v\n0,5\n1,0\n\n2,0\nN/A\n3,0\n", "--y", "v", "--noise", 0.01)
    np.testing.assert_allclose(get_numbers(text, "v_estimate", ";"), np.arange(1, 7) / 2, atol=1e-6)


def test_blank_row_of_values_is_a_gap(run_smooth):
    text = run_smooth("a,b\n1,2\n2,4\n,\n4,8\n", "--y", "a", "b", "--noise", 0.01)
    np.testing.assert_allclose(get_numbers(text, "b_estimate"), [2, 4, 6, 8], atol=1e-6)


@pytest.mark.parametrize("x_format", ["2024-01-01T00:00:00.{:09d}Z", "1704067200{:09d}"])
def test_nanosecond_spacing_is_kept(run_smooth, x_format):
    rows = "".join(f"{x_format.format(100 * index)},{y}\n" for index, y in enumerate(Y))
    text = run_smooth("date,sales\n" + rows, *COLUMN_OPTIONS)
    np.testing.assert_allclose(
        get_numbers(text, "sales_estimate"), pk.smooth(Y).estimate, atol=1e-6
    )


def test_cells_are_copied_and_formulas_are_escaped(run_smooth, tmp_path):
    values = ["007", "-5", "-5%", "-$5", "-", "Zürich, CH", "1e3", "two\nlines"]
    formulas = ["=1+1", "@home", "-1+A1"]
    rows = "".join(f'"{note}",{index}\n' for index, note in enumerate(values + formulas))
    output_path = tmp_path / "output.csv"
    plot_path = tmp_path / "fit.png"
    options = ["--y", "$y_$", "--noise", 1, "--output", output_path, "--plot", plot_path]
    run_smooth("=note,$y_$\n" + rows, *options)
    actual = get_cells(output_path.read_text("utf-8-sig"), "'=note")
    assert actual == values + ["'" + formula for formula in formulas]
    assert plot_path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("x_options", [["--x", "date"], []])
@pytest.mark.parametrize(("max_padding", "expected_call_count"), [(1000, 1), (0, 2)])
def test_groups_match_separate_fits(
    run_smooth, monkeypatch, x_options, max_padding, expected_call_count
):
    calls = []

    def record_call(*args, **options):
        calls.append(args)
        return pk.smooth(*args, **options)

    monkeypatch.setattr(smooth_command, "smooth", record_call)
    monkeypatch.setattr(smooth_command, "_MAX_PADDING", max_padding)
    labels = np.where(np.arange(40) % 3, "007", "7")
    labels[4] = "one"
    rows = (f"{line},{label}\n" for line, label in zip(TABLE.split()[1:], labels, strict=True))
    text = run_smooth(
        "date,sales,shop\n" + "".join(rows), "--y", "sales", "--by", "shop", *x_options
    )
    expected = np.full(40, np.nan)
    for mask in (labels == "007", labels == "7"):
        expected[mask] = pk.smooth(Y[mask], x=DAYS[mask] if x_options else None).estimate
    np.testing.assert_allclose(get_numbers(text, "sales_estimate"), expected, atol=1e-4)
    assert get_cells(text, "shop") == labels.tolist()
    assert len(calls) == expected_call_count


def test_groups_are_reported_and_plotted(tmp_path, capsys):
    (path := tmp_path / "data.csv").write_text("y,a,b\n1,p,u\n2,p,u\n3,p,u\n5,p,v\n")
    options = ["--y", "y", "--by", "a", "b", "--noise", "1", "--plot", str(tmp_path / "fit.svg")]
    main(["smooth", str(path), *options])
    assert "y a='p', b='v': too few values" in capsys.readouterr().err
    assert "a='p', b='u'" in (tmp_path / "fit.svg").read_text()


INVALID_TABLES = [
    (TABLE.replace("sales", "costs"), [], "No row of"),
    (TABLE + "Total,5\n", [], "Line 42 of data.csv has 'Total'"),
    (TABLE + "2025-01-01,#DIV/0!\n", [], "Line 42 of data.csv has '#DIV/0!'"),
    (TABLE + "2025-01-01,1,234\n", [], "more cells than the header"),
    ('date,sales,note\n1,1,ok\n2,2,"5 inch\n3,3,ok\n', [], "Line 3 of data.csv starts a row"),
    ('date,sales,note\n1,1,"5 inch\n2,2,"6 inch\n3,3,ok\n', [], "Line 2 of data.csv starts a row"),
    ("date;sales\n1;1.234\n", [], "pass --decimal"),
    ("date;sales\n1;1.5\n2;1,5\n", [], "the file's decimal mark is '.'"),
    ("date,sales\n1,5%\n2,7\n", [], "other cells are in %"),
    ("date,sales\n1,5 USD\n2,7 EUR\n", [], "other cells are in USD"),
    ("date,sales\n01/02/2024,1\n", [], "ambiguous; pass --date-format"),
    ("date,sales\n2024-01-01,1\n2024-01-02T00:00Z,1\n", [], "must have a time zone"),
    ("date,sales,sales\n1,1,1\n", [], "Several columns"),
    ("date,sales,sales_lower\n1,1,1\n", [], "already has a column 'sales_lower'"),
    ("date,sales\n", [], "no rows below its header"),
    ("date,sales\n1,1\n", [], "sales: `y` has too few values"),
    ("date,sales,shop\n1,1,a\n2,2,\n", ["--by", "shop"], "needs a group label"),
    (TABLE.replace("sales", "sales,é"), [], "pass --encoding"),
]


@pytest.mark.parametrize(
    ("text", "options", "message"), INVALID_TABLES, ids=[case[-1] for case in INVALID_TABLES]
)
def test_error_names_the_cause(run_smooth, tmp_path, capsys, text, options, message):
    with pytest.raises(SystemExit, match="2"):
        run_smooth(text, *COLUMN_OPTIONS, *options, encoding="cp1252")
    assert message in capsys.readouterr().err.replace(f"{tmp_path}/", "")


def test_total_row_is_rejected_without_x(run_smooth, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_smooth(TABLE + f"Total,{Y.sum():.2f}\n", "--y", "sales")
    assert "is not an observation" in capsys.readouterr().err

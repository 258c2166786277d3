"""Markdown tables between ``<!-- measured name -->`` and ``<!-- end -->`` in a page.

A table is a list of rows of cells, of which the first is the header.
"""

import re


def format_row(cells):
    return f"| {' | '.join(cells)} |"


def format_table(table):
    header, *rows = table
    return "\n".join(map(format_row, [header, ["---"] * len(header), *rows]))


def _find_table(text, name):
    return re.search(rf"<!-- measured {name} -->\n(.*?)<!-- end -->", text, re.DOTALL)


def read_table(page, name):
    lines = _find_table(page.read_text("utf-8"), name)[1].strip().splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return [header, *rows]


def write_table(page, name, table):
    text = page.read_text("utf-8")
    start, stop = _find_table(text, name).span(1)
    page.write_text(f"{text[:start]}\n{format_table(table)}\n\n{text[stop:]}", "utf-8")


def merge_tables(old, new):
    """Replace the rows of `old` that share a first cell with rows of `new`, and append the rest."""
    groups = {}
    for table in (old, new):
        table_groups = {}
        for row in table[1:]:
            table_groups.setdefault(row[0], []).append(row)
        groups |= table_groups
    return [new[0], *(row for rows in groups.values() for row in rows)]

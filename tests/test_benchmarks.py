"""Every public function and class is used by the benchmarks."""

import ast
import inspect
from pathlib import Path

import markdown_tables
import pytest

import pinsker as pk

SUITE_DIRECTORY = Path(__file__).parents[1] / "benchmarks" / "suite"
NODES = [
    node for path in SUITE_DIRECTORY.glob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
]
# A name in a comment, a label or an import alone does not count.
USED_NAMES = {node.attr for node in NODES if isinstance(node, ast.Attribute)}
USED_NAMES |= {node.id for node in NODES if isinstance(node, ast.Name)}


@pytest.mark.parametrize("module", [pk, pk.filters, pk.rules, pk.theory, pk.plot])
def test_every_public_function_is_timed(module):
    def needs_benchmark(member):
        if inspect.isclass(member):
            return not (
                issubclass(member, tuple | BaseException | int) or inspect.isabstract(member)
            )
        return inspect.isfunction(member)

    assert {name for name in module.__all__ if needs_benchmark(getattr(module, name))} <= USED_NAMES


def test_partial_run_replaces_only_its_rows(tmp_path):
    template = (
        "Text\n<!-- measured x -->\n\n| a | b |\n| --- | --- |\n{}\n<!-- end -->\nMore text\n"
    )
    page = tmp_path / "page.md"
    page.write_text(template.format("| p | 1 |\n| p | 2 |\n| q |  |\n"))
    new = [["a", "b"], ["r", "5"], ["p", "3"], ["p", "4"]]
    merged = markdown_tables.merge_tables(markdown_tables.read_table(page, "x"), new)
    markdown_tables.write_table(page, "x", merged)
    assert page.read_text() == template.format("| p | 3 |\n| p | 4 |\n| q |  |\n| r | 5 |\n")

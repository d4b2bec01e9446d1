"""Running a benchmark script in-process, parsing its Markdown tables, and replacing its peer programs with stubs."""

import logging
from typing import NamedTuple


class ScriptOutput(NamedTuple):
    text: str
    tables: list[list[dict[str, str]]]
    """Each Markdown table in `text` as a list of rows, each a dictionary from column name to cell."""


def parse_markdown_tables(text):
    """Return the Markdown tables of `text` as for `ScriptOutput.tables`. A row must have a cell for every column."""
    tables = []
    for paragraph in text.split("\n\n"):
        table_lines = [line for line in paragraph.splitlines() if line.startswith("|")]
        if table_lines:
            header, _separator, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table_lines)
            tables.append([dict(zip(header, row, strict=True)) for row in rows])
    return tables


def run_script(script, capsys, *arguments):
    """Call `main` of the module `script` with `arguments` as strings, and return its `ScriptOutput`."""
    try:
        script.main([str(argument) for argument in arguments])
    finally:
        logging.disable(logging.NOTSET)  # Some scripts disable logging, which later tests need.
    text = capsys.readouterr().out
    return ScriptOutput(text, parse_markdown_tables(text))


def get_column(table, column_name):
    return [row[column_name] for row in table]


def parse_percentage(cell):
    """Return a cell such as `12.5%` as a fraction."""
    return float(cell.removesuffix("%")) / 100


def replace_peer_programs(monkeypatch, tmp_path, **shell_scripts):
    """Set PATH to a directory with only one stub program per keyword of `shell_scripts`, whose value is `sh` code."""
    stub_directory = tmp_path / "stubs"
    stub_directory.mkdir()
    for program, shell_script in shell_scripts.items():
        stub_path = stub_directory / program
        stub_path.write_text(f"#!/bin/sh\n{shell_script}\n")
        stub_path.chmod(0o755)
    monkeypatch.setenv("PATH", str(stub_directory))

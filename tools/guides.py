"""Run the guides' worked examples on the demo's files, and write their output and screenshots into `docs/`.

python -m tools.guides

A worked example consists of the `console` blocks of a page, the first of which starts with `$ cd bychance-demo/...`.
The screenshots need Chromium and the extra `test`.
"""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from itertools import groupby, zip_longest
from pathlib import Path

lazy from PIL import Image
lazy from playwright.sync_api import sync_playwright

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
CONSOLE_BLOCK_PATTERN = re.compile(r"(?<=```console\n).*?(?=```)", re.DOTALL)
COMMAND_PATTERN = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)
LONG_DECIMAL_PATTERN = re.compile(r"\b\d+\.\d{5,}(e-?\d+)?\b")
COMPILATION_NOTICE = "bychance: compiling"
SCREENSHOTS = {
    # Image name: the report that a worked example writes, and a CSS selector, or None for the top of the page.
    "search": ("search/found.html", "#hits figure"),
    "motifs": ("motifs/found/report.html", "figure"),
    "enrich": ("motifs/enriched/report.html", "figure"),
    "dnds": ("dnds/results/tumour.report.html", "figure"),
    "spacing": ("spacing/pairs/report.html", "figure"),
    "groups": ("groups/by-tissue/report.html", "figure"),
    "cohort": ("cohort/results/study.report.html", "figure"),
    "genes": ("genes/results/study.report.html", "figure"),
    "stats": ("stats/pair.html", "figure[data-name=best-of-n]"),
    "report": ("motifs/found/report.html", None),
}
VIEWPORT = {"width": 900, "height": 660}
PALETTE_SIZE = 64


def list_guides():
    """Return the paths of the documentation pages that have a worked example."""
    pages = sorted(DOCS_DIRECTORY.glob("*.md"))
    return [page for page in pages if "\n$ cd bychance-demo" in page.read_text(encoding="utf-8")]


def run_shell_command(command, working_directory):
    """Run `command` in Bash and return the lines of its stdout and stderr, without the JIT compilation notice.

    Raise `RuntimeError` on a non-zero exit status. A pipeline has the status of its last command, so the failure of
    an earlier one appears only in the output.
    """
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["bash", "-c", command],
        cwd=working_directory,
        env=os.environ | {"PATH": search_path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    if process.returncode:
        raise RuntimeError(f"`{command}` exited with status {process.returncode}:\n{process.stdout}")
    return [line for line in process.stdout.rstrip().splitlines() if not line.startswith(COMPILATION_NOTICE)]


def round_long_decimals(line):
    """Round each number in `line` that has five or more decimals to four significant digits."""
    return LONG_DECIMAL_PATTERN.sub(lambda match: f"{float(match[0]):.4g}", line)


def align_table_columns(lines):
    """Yield `lines`, with each run of tab-separated lines padded into aligned columns and its long decimals rounded."""
    for is_table, consecutive_lines in groupby(lines, lambda line: "\t" in line):
        if not is_table:
            yield from consecutive_lines
            continue
        rows = [round_long_decimals(line).split("\t") for line in consecutive_lines]
        column_widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
        for row in rows:
            padded_cells = [cell.ljust(width) for cell, width in zip(row, column_widths, strict=False)]
            yield "  ".join(padded_cells).rstrip()


def refresh_console_blocks(page_text, working_directory):
    """Run the commands in the `console` blocks of `page_text`, and return the text with their current output.

    `working_directory` contains `bychance-demo`. A `cd` command also applies to the later blocks.
    """

    def rerun_block(block_match):
        nonlocal working_directory
        lines = []
        for command in COMMAND_PATTERN.findall(block_match[0]):
            lines.append(f"$ {command}")
            if command.startswith("cd "):
                working_directory /= command.removeprefix("cd ")
            else:
                lines += align_table_columns(run_shell_command(command, working_directory))
        return "\n".join(lines) + "\n"

    return CONSOLE_BLOCK_PATTERN.sub(rerun_block, page_text)


def save_screenshots(demo_directory):
    """Save each of `SCREENSHOTS`, from the reports under `demo_directory`, as a palette PNG in `docs/pictures/`."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=VIEWPORT)
        for image_name, (report_path, selector) in SCREENSHOTS.items():
            page.goto((demo_directory / report_path).as_uri())
            page.add_style_tag(content="button { display: none } figure { padding: 12px }")
            png_bytes = page.locator(selector).first.screenshot() if selector else page.screenshot()
            image = Image.open(io.BytesIO(png_bytes)).convert("RGB")
            palette_image = image.quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE)
            palette_image.save(DOCS_DIRECTORY / "pictures" / f"{image_name}.png", optimize=True)


def main():
    with tempfile.TemporaryDirectory() as directory_name:
        working_directory = Path(directory_name)
        run_shell_command("bychance demo", working_directory)
        for page in list_guides():
            refreshed_text = refresh_console_blocks(page.read_text(encoding="utf-8"), working_directory)
            page.write_text(refreshed_text, encoding="utf-8")
        save_screenshots(working_directory / "bychance-demo")


if __name__ == "__main__":
    main()

"""HTML reports and their figures, including their behaviour in headless Chromium."""

import hashlib
import pickle
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from genes import SyntheticDataset, format_mutation_table
from helpers import format_fasta, generate_dna, generate_protein, mutate_sequence
from playwright.sync_api import sync_playwright

import bychance
from bychance import stats
from bychance.api.demo import run_demo_steps
from bychance.report.forest_plot import RatioEstimate, build_forest_plots
from bychance.report.selection import build_mutations_section

UNSAFE_NAME = "<img/src=x/onerror=alert(1)>$x^$&amp;\x07"
"""Contains HTML, invalid Matplotlib math, an entity and a control character, all of which must be shown as text."""
MAX_TABLE_OVERFLOW_SCRIPT = """Math.max(0, ...[...document.querySelectorAll("table")].map(
    (table) => table.parentNode.scrollWidth - table.parentNode.clientWidth))"""
EXPAND_SECTIONS_SCRIPT = "document.querySelectorAll('.collapsible').forEach((section) => { section.open = true; })"
MAX_REPORT_BYTES = 2_000_000
EMBEDDED_TRUETYPE_MARKER = b"/FontFile2"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def save_search_reports(output_directory, rng):
    """Save the reports of searches with one and with several queries that have unsafe names, and of an alignment."""
    query = generate_protein(rng, 120)
    targets = {f"{UNSAFE_NAME}{index}": mutate_sequence(rng, query, 0.3 + 0.05 * index) for index in range(12)}
    database_path = output_directory / "targets.fa"
    database_path.write_text(format_fasta(targets))
    bychance.search({UNSAFE_NAME: query}, database_path).save(output_directory / "single_query")
    queries = {f"{UNSAFE_NAME}</script>{index}": mutate_sequence(rng, query, 0.9 - 0.1 * index) for index in range(5)}
    queries["none"] = "W" * 30
    bychance.search(queries, database_path).save(output_directory / "several_queries")
    bychance.align(query, generate_protein(rng, 100)).save(output_directory / "align")


def save_selection_reports(output_directory, rng):
    """Save the reports of a cohort with unsafe patient and group names, and of two runs with three mutations."""
    dataset = SyntheticDataset()
    gtf_path = output_directory / "g.gtf"
    gtf_path.write_text(dataset.gtf)
    reference = bychance.build_reference(genome=dataset.fasta, gtf=gtf_path)
    calls = format_mutation_table([])
    for index in range(1, 20):
        mutations = dataset.draw_mutations(rng, 3 * index)
        calls += format_mutation_table(mutations, f"{UNSAFE_NAME}{index}", include_header=False)
    groups = {f"{UNSAFE_NAME}{index}": f"{UNSAFE_NAME}g" if index % 2 else "g" for index in range(20)}
    bychance.dnds_cohort(calls, dataset.bed, reference, groups=groups).save(output_directory / "patients")
    for sample_count in (0, 100):
        calls = format_mutation_table(dataset.draw_mutations(rng, 3))
        result = bychance.dnds(calls, dataset.bed, reference, samples=sample_count)
        result.save(output_directory / f"tiny{sample_count}")


@pytest.fixture(scope="module")
def report_directory(tmp_path_factory):
    """A directory with the demo's reports, and reports of edge cases."""
    directory = tmp_path_factory.mktemp("reports")
    list(run_demo_steps(directory))
    rng = np.random.default_rng(0)
    save_search_reports(directory, rng)
    save_selection_reports(directory, rng)
    scores = pd.DataFrame({"score": [3, 2, np.inf, 1], "label": [1, 0, 1, 0]})
    stats.evaluate_table(scores).save(directory / "roc")
    return directory


def download_svg_text(page, figure_name):
    """Click the SVG button of the figure called `figure_name`, and return the text nodes of the downloaded file."""
    with page.expect_download() as download:
        page.locator(f"[data-name={figure_name}] [data-save=svg]").click()
    return list(ElementTree.parse(download.value.path()).getroot().itertext())


@pytest.mark.parametrize("viewport_width", [1200, 360])
def test_reports_are_self_contained_fit_viewport_and_escape_names(browser, report_directory, viewport_width):
    paths = sorted(report_directory.rglob("*.html"))
    assert len(paths) == 17
    for path in paths:
        page = browser.new_page(viewport={"width": viewport_width, "height": 800})
        events = []
        for event_name in ("request", "pageerror", "console", "dialog"):
            page.on(event_name, lambda event, events=events: events.append(event))
        page.goto(path.as_uri())
        # The only event is the request for the page itself.
        assert len(events) == 1, path
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport_width, path
        page.evaluate(EXPAND_SECTIONS_SCRIPT)
        assert page.evaluate(MAX_TABLE_OVERFLOW_SCRIPT) == 0, path
        assert page.locator("header figure").count() <= 1
        captions = page.locator("figcaption:visible").all_inner_texts()
        assert all(len(caption.split()) > 14 for caption in captions), path
        assert page.locator("img").count() == 0
        assert page.locator("h1").inner_text().endswith(".")
        assert bychance.__version__ in page.locator("footer").inner_text()
        page.close()


def test_report_sorts_and_filters_tables_and_saves_figures(browser, report_directory):
    page = browser.new_page()
    page.goto((report_directory / "single_query" / "report.html").as_uri())
    expected_checksum = hashlib.sha256((report_directory / "targets.fa").read_bytes()).hexdigest()
    assert expected_checksum in page.locator("footer").inner_text()
    for is_descending in (False, True):
        page.get_by_role("columnheader", name="E-value").click()
        evalues = [float(text) for text in page.locator("td:nth-child(2)").all_inner_texts()]
        assert evalues == sorted(evalues, reverse=is_descending)
    page.get_by_placeholder("Filter rows").fill("11 <img")
    assert 0 < page.locator("tbody tr:visible").count() < len(evalues)

    assert any("<img/src" in text for text in download_svg_text(page, "query1"))
    page.evaluate("window.print = () => {}")
    page.get_by_text("Scores against chance").click()
    page.locator("[data-name=scores] [data-save=pdf]").click()
    pdf_bytes = page.pdf(prefer_css_page_size=True)
    assert pdf_bytes.count(b"/Type /Page\n") == 1
    assert EMBEDDED_TRUETYPE_MARKER in pdf_bytes


def test_query_browser_selects_and_draws_any_of_thousands_of_queries(browser, rng, tmp_path):
    genome = generate_dna(rng, 40_000)
    read_stride = 13
    read_length = 60
    reads = {f"{UNSAFE_NAME}read{index}": genome[read_stride * index :][:read_length] for index in range(3000)}
    result = bychance.search(reads | {"unmatched": "A" * 40}, {UNSAFE_NAME: genome}, evalue=1e-5)
    report_path = tmp_path / "report.html"
    result.save_report(report_path)
    assert report_path.stat().st_size < MAX_REPORT_BYTES
    page = browser.new_page()
    page.goto(report_path.as_uri())
    page.locator("#hits svg").wait_for()

    page.get_by_placeholder("Find a query").fill("READ2987")
    assert "read2987 has 60 letters and 1 hit" in page.locator("#query-description").inner_text()
    assert page.locator("#hits svg rect").count() == 1
    read_offset = read_stride * 2987
    table_text = " ".join(page.locator("#hits tbody").inner_text().split())
    assert f"{read_offset + 1} to {read_offset + read_length}" in table_text
    assert page.locator("#hits pre .identical").first.inner_text() == reads[f"{UNSAFE_NAME}read2987"]

    page.get_by_placeholder("Find a query").fill("unmatched")
    assert page.locator("#hits").is_hidden()

    page.locator(".query-link").nth(700).click()
    assert any("<img/src" in text for text in download_svg_text(page, "query701"))
    assert page.locator("img").count() == 0


def test_uninformative_figures_are_omitted():
    informative = RatioEstimate("a", 0.5, 0.2, 0.9)
    undefined = RatioEstimate("b", np.nan, np.nan, np.nan)
    unbounded = RatioEstimate("c", 0, 0, np.inf)
    assert build_forest_plots("name", "", [informative, undefined, unbounded], "x", 0.95) == []
    (forest_plot,) = build_forest_plots("name", "", [informative, informative, undefined], "x", 0.95)
    assert "too few mutations" in forest_plot.draw_figure().to_svg()
    assert build_mutations_section({"counted": 5}, np.zeros(192)).is_empty
    figures = bychance.align("MKWVTFISLLFLFSSAYS", "MKWVTFISLLFLFSSAYS").plots()
    assert figures.keys() - {"check"} == {"query1"}


def test_report_size_is_bounded_for_many_hits_and_long_names(rng):
    query = generate_dna(rng, 3000)
    targets = {f"{index} {'x' * 5000}": query[index % 500 :][:2000] for index in range(1200)}
    result = bychance.search({"q" * 5000: query}, targets)
    assert len(result.hits) >= 1200
    assert len(result.html().encode()) < MAX_REPORT_BYTES


def test_unpickled_result_renders_in_notebook_and_saves_figures(rng, tmp_path):
    frame = pd.DataFrame({"ID": ["a", "b"], "Sequence": [generate_protein(rng, 80), generate_protein(rng, 80)]})
    result = pickle.loads(pickle.dumps(bychance.search(frame, frame)))
    assert result.summary["sseqid"].to_list() == ["a", "b"]
    notebook_html = result._repr_html_()
    assert "<table" in notebook_html
    assert "<svg" in notebook_html
    result.plots()["scores"].savefig(tmp_path / "scores.pdf")
    assert EMBEDDED_TRUETYPE_MARKER in (tmp_path / "scores.pdf").read_bytes()


def test_report_and_figure_flags_control_output_files(run_command, rng):
    Path("peaks.fa").write_text(format_fasta({str(index): generate_dna(rng, 60) for index in range(150)}))
    assert run_command("motifs", "find", "peaks.fa", "-o", "out", "--no-report", "--figures", "svg")[0] == 0
    assert not Path("out/report.html").exists()
    assert Path("out/figures/logos.svg").exists()
    Path("p.csv").write_text("gene,p\n" + "a,0.001\nb,0.5\n" * 6)
    for arguments in ("correct p.csv", "tail 60 -m 100 -n 100 --targets 50", "threshold --lambda 2 --location 1"):
        assert run_command("stats", *arguments.split(), "--report", "r.html")[0] == 0
        assert "<svg" in Path("r.html").read_text()
        Path("r.html").unlink()
    assert run_command("search", "peaks.fa", "peaks.fa", "--report", "peaks.fa")[0] == 2

"""Sphinx configuration. `python3 try.py docs` builds the documentation into `site/`."""

import re
from pathlib import Path

import bychance

REPOSITORY_ROOT = Path(__file__).parents[1]
ROOT_FILES_BY_PAGE = {"index": "README.md", "changelog": "CHANGELOG.md"}

project = "bychance"
release = bychance.__version__
extensions = ["cyclopts.sphinx_ext", "myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_show_copyright = False
html_show_sourcelink = False
# Docstrings also serve as `--help`, so single backticks mark code, and "--" must not become a dash.
default_role = "code"
smartquotes = False
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_in_temp = True
nb_execution_raise_on_error = True
nb_execution_timeout = 600
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
toc_object_entries_show_parents = "hide"


def prepend_root_file(_app, page_name, source):
    """Prepend the README or the changelog to its page, converting repository links to links within the site.

    This handles Sphinx's `source-read` event, which passes the page's text as `source[0]`.
    """
    if page_name not in ROOT_FILES_BY_PAGE:
        return
    text = (REPOSITORY_ROOT / ROOT_FILES_BY_PAGE[page_name]).read_text(encoding="utf-8")
    text = text.replace("](docs/", "](")
    text = text.replace("](CHANGELOG.md", "](changelog.md")
    text = re.sub(r"\[(\w+)\]\(LICENSE\)", r"\1", text)
    source[0] = text + "\n" + source[0]


def setup(app):
    app.connect("source-read", prepend_root_file)

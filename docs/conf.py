"""The manual as a site. Build it from the repository's root: see CONTRIBUTING.md."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

import fastopt

project = html_title = "fastopt"
release = fastopt.__version__
root_doc = "README"
include_patterns = ["*.md", "docs/*.md"]

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "code"
smartquotes = False
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_use_param = napoleon_use_rtype = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_show_copyright = html_show_sourcelink = False


def add_contents(app: Sphinx, page: str, source: list[str]) -> None:
    """The sidebar has the groups and the order of the README's table of pages."""
    if page == root_doc:
        table = source[0].partition("## Documentation")[2]
        for caption, links in re.findall(r"^\| (.+?) \| (\[.*) \|$", table, re.M):
            pages = "\n".join(re.findall(r"\]\((.+?)\)", links))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def add_index(app: Sphinx, error: Exception | None) -> None:
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)

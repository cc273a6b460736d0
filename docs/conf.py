"""Sphinx's settings for `python3 dev.py docs`. The extensions of this manual are in _site/."""

import os
import sys
from importlib.metadata import version as installed_version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
# The examples are small, and worker processes would outlive the folders that they start in.
os.environ["OMP_NUM_THREADS"] = "1"

project = "hingemix"
release = installed_version(project)

extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.mathjax",
    "sphinx-mathjax-offline",
    "docs._site.pages",
    "docs._site.figures",
    "docs._site.reference",
]

myst_heading_anchors = 3
myst_fence_as_directive = ["math"]
smartquotes = False

# A docstring's `name` is a link if the name is public, and otherwise code.
default_role = "py:obj"
autodoc_typehints = "none"
autodoc_mock_imports = ["torch"]
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_static_path = ["_site/static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False

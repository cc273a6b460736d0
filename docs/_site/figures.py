"""Draws the manual's figures while the site is built.

A paragraph that starts with ``**Figure.**`` is a caption, and is all that a git host shows. If it
links to a Python file, that file draws the figure. Otherwise the page's own examples do: they run
from the top, and what they print is shown too.
"""

import io
import os
import runpy
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
from docutils import nodes
from matplotlib import pyplot
from sphinx.addnodes import download_reference
from sphinx.transforms import SphinxTransform

STYLE = Path(__file__).with_name("figures.mplstyle")


def is_caption(node):
    return isinstance(node, nodes.paragraph) and node.astext().startswith("Figure. ")


def is_example(node):
    return isinstance(node, nodes.literal_block) and node.get("language") == "python"


def script_of(caption):
    links = (link["reftarget"] for link in caption.findall(download_reference))
    return next((target for target in links if target.endswith(".py")), None)


class DrawFigures(SphinxTransform):
    default_priority = 500

    def apply(self):
        if not (captions := list(self.document.findall(is_caption))):
            return
        page, namespace = self.env.doc2path(self.env.docname), {}
        examples = self.document.findall(lambda node: is_example(node) or is_caption(node))
        steps = captions if all(map(script_of, captions)) else list(examples)
        with TemporaryDirectory() as folder, chdir(folder), pyplot.style.context(STYLE):
            for node in steps:
                if is_example(node):
                    self.run(node, page, namespace)
                    continue
                if script := script_of(node):
                    pyplot.close("all")
                    runpy.run_path(str(page.parent / script))
                self.show(node, captions.index(node))

    def run(self, example, page, namespace):
        with redirect_stdout(io.StringIO()) as printed:
            # Blank lines give a traceback the page's own line numbers.
            exec(compile("\n" * example.line + example.astext(), page, "exec"), namespace)
        if text := printed.getvalue().rstrip():
            output = nodes.literal_block(text, text, language="text", classes=["output"])
            example.parent.insert(example.parent.index(example) + 1, output)

    def show(self, caption, number):
        if not pyplot.get_fignums():
            raise ValueError(f"In {self.env.docname}, nothing draws {caption.astext()!r}.")
        path = Path(self.env.doctreedir, f"{self.env.docname.replace('/', '-')}-{number}.png")
        figure = pyplot.gcf()
        figure.savefig(path)
        pyplot.close("all")
        image = nodes.image(
            # Sphinx takes a leading slash for the folder of the sources.
            uri="/" + Path(os.path.relpath(path, self.env.srcdir)).as_posix(),
            alt=" ".join(caption.astext().split()[1:]),
            width=f"{figure.get_figwidth() * 100:.0f}px",
        )
        shown = nodes.figure("", image, nodes.caption("", "", *caption.children))
        self.document.set_id(shown)
        caption.replace_self(shown)


def setup(app):
    matplotlib.use("agg")
    app.add_transform(DrawFigures)

"""Writes a page for each public name and each command, and links code spans to them."""

import importlib
import inspect
import re
import shutil

import typer.main
from docutils import nodes
from sphinx.ext.autodoc import mock
from sphinx.transforms import SphinxTransform

from docs._site.pages import toctree
from hingemix.cli._app import app as command_line

PACKAGES = ["hingemix", "hingemix.plot", "hingemix.lagrange", "hingemix.torch"]
COMMANDS = typer.main.get_command(command_line).commands


def public_objects():
    with mock(["torch"]):
        packages = [importlib.import_module(name) for name in PACKAGES]
    return {
        f"{package.__name__}.{name}": getattr(package, name)
        for package in packages
        for name in package.__all__
    }


PUBLIC = public_objects()


def own_methods(cls):
    """The public methods that hingemix defines, and not those inherited from other libraries."""
    return [
        name
        for name, method in inspect.getmembers(cls, inspect.isroutine)
        if name[0] != "_"
        and (getattr(method, "__module__", "") or "").startswith("hingemix")
        and inspect.getdoc(method)
    ]


def object_page(name, value):
    title = name.removeprefix("hingemix.")
    lines = [title, "=" * len(title), ""]
    if not inspect.isclass(value):
        return "\n".join([*lines, f".. autofunction:: {name}\n"])
    # Sphinx would take the signature of a PyTorch layer from its mocked parent.
    _, *parameters = inspect.signature(value.__init__).parameters.values()
    signature = inspect.Signature([one.replace(annotation=one.empty) for one in parameters])
    methods = [f"   .. automethod:: {method}\n" for method in own_methods(value)]
    return "\n".join([*lines, f".. autoclass:: {name}{signature}\n", *methods])


def command_page(name, command):
    context = typer.Context(command, info_name=f"hingemix {name}")
    panels = {}
    for parameter in command.params:
        if record := parameter.get_help_record(context):
            flags, text = record
            panel = getattr(parameter, "rich_help_panel", None) or "Arguments and options"
            text = re.sub(r"[\\*_<\[]", r"\\\g<0>", text.replace("\\[", "["))
            panels.setdefault(panel, []).append(f"- `{flags}`  \n  {text}")
    usage = " ".join([context.info_name, *command.collect_usage_pieces(context)])
    about = re.sub(r"Example: (.+)", r"Example: `\1`", inspect.cleandoc(command.help))
    sections = ["\n".join([f"## {panel}\n", *items]) for panel, items in panels.items()]
    return "\n\n".join([f"# hingemix {name}", f"```text\n{usage}\n```", about, *sections])


def write_pages(app):
    folder = app.srcdir / "reference"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for name, value in PUBLIC.items():
        (folder / f"{name}.rst").write_text(object_page(name, value), encoding="utf-8")
    for name, command in COMMANDS.items():
        (folder / f"{name}.md").write_text(command_page(name, command), encoding="utf-8")


def list_pages(app, page, source):
    if names := {"api": PUBLIC, "command-line": COMMANDS}.get(page):
        source[0] += toctree(f"reference/{name}" for name in names)


def escape_docstring(app, kind, name, value, options, lines):
    for number, line in enumerate(lines):
        # reStructuredText would read "n_features_in_" as a link, and "L. Breiman" as a list.
        line = re.sub(r"_(?=[,)])", r"\\_", line) if " of shape (" in line else line
        lines[number] = re.sub(r"^(\.\. \[\d+\] [A-Z])\.", r"\1\\.", line)


def target_of(code, page):
    """The generated page for a code span such as ``SVC``, ``load(path)`` or ``hingemix fit``."""
    if (command := re.match(r"hingemix ([\w-]+)( [A-Z. ]+)?$", code)) and command[1] in COMMANDS:
        return command[1]
    name = code.partition("(")[0]
    names = name, f"hingemix.{name}", f"hingemix.plot.{name}" if page == "api" else ""
    # In a guide, a figure's bare name may be a key of a file, and "train" may be a split.
    return next((one for one in names if one in PUBLIC and code != "train"), None)


class LinkNames(SphinxTransform):
    default_priority = 510

    def apply(self):
        page = self.env.docname
        if page.startswith("reference/"):
            return
        for code in list(self.document.findall(nodes.literal)):
            target = target_of(code.astext(), page)
            if target and isinstance(code.parent, nodes.paragraph):
                up = "../" * page.count("/")
                link = nodes.reference("", "", code.deepcopy(), internal=True)
                link["refuri"] = f"{up}reference/{target}.html"
                code.replace_self(link)


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("source-read", list_pages)
    app.connect("autodoc-process-docstring", escape_docstring, priority=400)
    app.add_transform(LinkNames)

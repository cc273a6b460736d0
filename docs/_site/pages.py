"""Lets the pages stay in GitHub's Markdown, with no directive of Sphinx in them."""

import re
from pathlib import Path

from docs._site import sliders


def toctree(entries, caption=""):
    lines = ["```{toctree}", ":hidden:", *([f":caption: {caption}"] if caption else []), *entries]
    return "\n\n" + "\n".join(lines) + "\n```\n"


def navigation(index, pages):
    """The side bar: under each heading of index.md, the pages that its list items start with."""
    _, *parts = re.split(r"^## (.+)$", index, flags=re.MULTILINE)
    groups = {
        heading: re.findall(r"^- \[[^]]+\]\(([\w/-]+)\.md\)", text, re.MULTILINE)
        for heading, text in zip(parts[::2], parts[1::2], strict=True)
    }
    listed = {"index", *(page for group in groups.values() for page in group)}
    generated_or_listed_elsewhere = ("reference/", "derivations/")
    groups["More"] = sorted(
        page for page in pages - listed if not page.startswith(generated_or_listed_elsewhere)
    )
    return "".join(toctree(group, heading) for heading, group in groups.items() if group)


def translate(app, page, source):
    if app.env.doc2path(page).suffix != ".md":
        return
    text = re.sub(r"(?<!`)\$(`[^`]+`)\$", r"{math}\1", source[0])
    if page == "index":
        text += navigation(text, app.env.found_docs)
    elif page == "derivations/README":
        text += toctree(sorted(path.stem for path in app.srcdir.glob("derivations/[0-9]*.md")))
    elif page == "sliders":
        panels = sliders.panels()
        Path(app.outdir).mkdir(parents=True, exist_ok=True)
        Path(app.outdir, "sliders-alone.html").write_text(sliders.page(panels), encoding="utf-8")
        text = sliders.with_panels(text, panels)
        text += '\n<p><a href="sliders-alone.html" download>This page as one file</a></p>\n'
    source[0] = text


def setup(app):
    app.connect("source-read", translate)

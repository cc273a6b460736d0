#let report = json("report.json")
#let (quiet, tint, accent) = (rgb("#5c6670"), rgb("#eef5fa"), rgb("#0072b2"))

#set document(title: report.title, author: if report.author == "" { () } else { report.author })
#set page(paper: "a4", margin: (x: 2.3cm, y: 2.3cm), numbering: "1")
#set text(size: 10.5pt, lang: "en", font: ("Libertinus Serif", "New Computer Modern Math"))
#set par(justify: true)
#set heading(numbering: "1.1")
#show heading: set block(above: 1.5em, below: 0.9em)
#show math.equation.where(block: false): box
#show figure: set block(above: 1.3em, below: 1.3em)
#show figure.caption: set text(size: 9.5pt, fill: quiet)
#show figure.where(kind: table): set figure.caption(position: top)

#set table(
  align: left,
  inset: (x: 7pt, y: 4.5pt),
  stroke: (_, y) => (top: if y == 0 { 0.8pt } else if y == 1 { 0.4pt } else { 0pt }, bottom: 0.8pt),
)
#show table: set par(justify: false)
#show table: it => align(center, it)
#show table.cell.where(y: 0): strong

#let aside(body) = block(
  width: 100%, inset: 9pt, fill: rgb("#fdf8ec"), stroke: (left: 2pt + rgb("#e69f00")), body,
)
#show quote: it => block(breakable: false, aside(it.body))

#let data-table(item) = table(
  columns: item.header.len(),
  align: (x, _) => if x < item.text_columns { left } else { right },
  fill: (_, y) => if y - 1 == item.marked_row { tint },
  table.header(..item.header),
  ..item.rows.flatten(),
)

#let lay-out(item) = if item.kind == "figure" {
  block(breakable: item.table != none and item.table.rows.len() > 15, width: 100%, above: 1.3em, below: 1.3em, {
    figure(image(item.name + ".png", width: item.width * 100%), caption: item.caption)
    if item.table != none { lay-out(item.table) }
  })
} else if item.kind == "table" {
  show figure: set block(breakable: item.rows.len() > 15)
  if item.caption == "" { data-table(item) } else { figure(data-table(item), caption: item.caption) }
} else if item.kind == "formula" {
  if item.latex == "" {
    align(center, text(font: "New Computer Modern Math", item.text))
  } else {
    eval(report.formulas.at(item.latex))
  }
} else if item.kind == "code" {
  block(width: 100%, inset: 9pt, fill: tint, breakable: false, raw(item.text, lang: "python", block: true))
} else {
  par(item.text)
}

#let sections(level) = for section in report.sections {
  heading(level: level, section.title)
  for (item, next) in section.blocks.zip(section.blocks.slice(1) + ((kind: none),)) {
    // A formula stays on the page of the words that lead into it, and a figure on that of one line.
    let is-short = item.kind == "paragraph" and item.text.len() < 120
    let leads = next.kind in ("formula", "code") or (is-short and next.kind != none)
    if leads { block(sticky: true, width: 100%, lay-out(item)) } else { lay-out(item) }
  }
}

#let highlights = grid(
  columns: (1fr,) * report.highlights.len(),
  gutter: 6pt,
  inset: (x: 7pt, y: 9pt),
  fill: tint,
  ..report.highlights.map(((label, value)) => par(justify: false)[
    #text(size: 9pt, fill: quiet, label) \ #text(size: 15pt, weight: "bold", value)
  ]),
)

#block(par(justify: false, text(size: 20pt, weight: "bold", report.title)))
#if report.author != "" { block(text(size: 13pt, report.author)) }
#text(fill: quiet, report.subtitle) \
#text(size: 9pt, fill: quiet, report.footer)

#if report.derivations {
  // The write-up: the report's sections are 2(a) to 2(d), among the derivations.
  show outline.entry.where(level: 1): set block(above: 1.1em)
  show outline.entry.where(level: 1): strong
  show heading.where(level: 1): set text(size: 16pt)
  show heading.where(level: 1): set block(above: 2em)
  v(1em)
  outline(depth: 2)
  pagebreak()
  let derivation(name) = {
    show table: it => block(breakable: false, width: 100%, it)
    set heading(outlined: false, bookmarked: true)
    show heading.where(level: 1): set heading(outlined: true)
    include name + ".typ"
  }
  derivation("squared-slack")
  pagebreak(weak: true)
  heading[A linear SVM by Pegasos]
  highlights
  {
    set heading(numbering: "1(a)")
    sections(2)
  }
  derivation("bagging")
  derivation("tied-covariance")
  pagebreak(weak: true)
  heading(numbering: none)[Appendix: more derivations]
  counter(heading).update(0)
  set heading(numbering: "A.1")
  for name in report.appendix { derivation(name) }
} else {
  highlights
  if report.notes.len() > 0 { aside(text(size: 9.5pt, list(..report.notes))) }
  sections(1)
}

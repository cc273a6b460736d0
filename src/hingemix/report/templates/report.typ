#let report = json("report.json")
#let (quiet, tint, accent) = (rgb("#5c6670"), rgb("#eef5fa"), rgb("#0072b2"))

#set document(title: report.title)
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
  figure(image(item.name + ".png", width: item.width * 100%), caption: item.caption)
} else if item.kind == "table" {
  show figure: set block(breakable: item.rows.len() > 15)
  if item.caption == "" { data-table(item) } else { figure(data-table(item), caption: item.caption) }
} else if item.kind == "formula" {
  align(center, text(font: "New Computer Modern Math", item.text))
} else {
  par(item.text)
}

#block(par(justify: false, text(size: 20pt, weight: "bold", report.title)))
#text(fill: quiet, report.subtitle)

#grid(
  columns: (1fr,) * report.highlights.len(),
  gutter: 7pt,
  inset: 9pt,
  fill: tint,
  ..report.highlights.map(((label, value)) => par(justify: false)[
    #text(size: 9pt, fill: quiet, label) \ #text(size: 15pt, weight: "bold", value)
  ]),
)

#if report.notes.len() > 0 { aside(text(size: 9.5pt, list(..report.notes))) }

#for section in report.sections {
  heading(section.title)
  for item in section.blocks { lay-out(item) }
}

#block(above: 1.5em, text(size: 9pt, fill: quiet, report.footer))

#if report.derivations {
  pagebreak()
  counter(heading).update(0)
  set heading(numbering: "A.1")
  show table: it => block(breakable: false, width: 100%, it)
  text(size: 20pt, weight: "bold")[Derivations]
  include "derivations.typ"
}

/** Sort a table by the column of `heading`: ascending, or descending if it is already ascending. NaN sorts last. */
function sortByColumn(heading) {
  const isAscending = heading.ariaSort !== "ascending";
  for (const sibling of heading.parentNode.children) sibling.ariaSort = null;
  heading.ariaSort = isAscending ? "ascending" : "descending";

  const sign = isAscending ? 1 : -1;
  const getText = (row) => row.cells[heading.cellIndex].textContent;
  const getNumber = (row) => Number(getText(row).replace("∞", "Infinity"));
  const compareText = (left, right) => sign * getText(left).localeCompare(getText(right), "en", { numeric: true });
  const compareNumbers = (left, right) => {
    const nanOrder = isNaN(getNumber(left)) - isNaN(getNumber(right));
    const valueOrder = sign * (getNumber(left) - getNumber(right));
    return nanOrder || valueOrder || 0;
  };
  const compareRows = heading.classList.contains("numeric") ? compareNumbers : compareText;
  const tableBody = heading.closest("table").tBodies[0];
  const sortedRows = [...tableBody.rows].sort(compareRows);
  tableBody.append(...sortedRows);
}

/** Hide the rows of the table of `searchInput` that do not contain all of its words, ignoring case. */
function filterRows(searchInput) {
  const words = searchInput.value.toLowerCase().split(/\s+/);
  for (const row of searchInput.closest(".table").querySelector("tbody").rows) {
    const cellTexts = [...row.cells].map((cell) => cell.textContent);
    const rowText = cellTexts.join(" ").toLowerCase();
    row.hidden = !words.every((word) => rowText.includes(word));
  }
}

/** Create an HTML element and assign `properties` to it. */
function createElement(tagName, properties) {
  return Object.assign(document.createElement(tagName), properties);
}

/** Download the SVG inside `figure` as a file named for its data-name attribute. */
function saveSvg(figure) {
  const markup = new XMLSerializer().serializeToString(figure.querySelector("svg"));
  const url = URL.createObjectURL(new Blob([markup], { type: "image/svg+xml" }));
  const link = createElement("a", { href: url, download: figure.dataset.name + ".svg" });
  link.click();
}

/** Open the print dialog for the SVG inside `figure` alone, on a page of the same size. */
function savePdf(figure) {
  const svg = figure.querySelector("svg");
  const originalParent = svg.parentNode;
  const pageRule = `@page { margin: 0; size: ${svg.getAttribute("width")} ${svg.getAttribute("height")} }`;
  const printContainer = createElement("div", { id: "print-container" });
  printContainer.append(createElement("style", { textContent: pageRule }), svg);
  document.body.append(printContainer);
  const restoreFigure = () => {
    originalParent.append(svg);
    printContainer.remove();
  };
  addEventListener("afterprint", restoreFigure, { once: true });
  print();
}

/**
 * Wrap the identical and the similar residues of the alignment in `preElement` in spans.
 * Each block has four lines: query, midline, target and blank. The midline has + for similar residues.
 */
function highlightAlignment(preElement) {
  const linesPerBlock = 4;
  const lines = preElement.textContent.split("\n");
  preElement.replaceChildren();
  lines.forEach((line, lineIndex) => {
    const isSequenceLine = lineIndex % 2 === 0;
    const blockStart = lineIndex - (lineIndex % linesPerBlock);
    const midline = isSequenceLine ? (lines[blockStart + 1] ?? "") : "";
    let offset = 0;
    for (const match of midline.matchAll(/\++|[^ +]+/g)) {
      const className = match[0].startsWith("+") ? "similar" : "identical";
      const matchEnd = match.index + match[0].length;
      const span = createElement("span", { className, textContent: line.slice(match.index, matchEnd) });
      preElement.append(line.slice(offset, match.index), span);
      offset = matchEnd;
    }
    preElement.append(line.slice(offset), "\n");
  });
}

function expandCalibrationSection() {
  document.getElementById("check").closest("details")?.setAttribute("open", "");
}

for (const heading of document.querySelectorAll("th")) {
  heading.tabIndex = 0;
  heading.onclick = () => sortByColumn(heading);
  heading.onkeydown = (event) => {
    if (event.key === "Enter") sortByColumn(heading);
  };
}
for (const searchInput of document.querySelectorAll(".table [type=search]")) {
  searchInput.oninput = () => filterRows(searchInput);
}
for (const button of document.querySelectorAll("[data-save]")) {
  const saveFigure = button.dataset.save === "svg" ? saveSvg : savePdf;
  button.onclick = () => saveFigure(button.closest("figure"));
}
document.querySelectorAll(".alignment pre").forEach(highlightAlignment);
document.querySelector(".verdict")?.addEventListener("click", expandCalibrationSection);

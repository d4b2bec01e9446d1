// The query browser of a search report. Its payload comes from search_hits.py, and it uses functions of page.js.
// Sequence names are untrusted input, so they are only ever inserted as text, never as markup.
const MAX_DROPDOWN_OPTIONS = 500;
const FONT_FAMILY = "DejaVu Sans, Arial, sans-serif";
const EVALUE_CELL_INDEX = 1;

// The layout of the figure, in pixels.
const FONT_SIZE = 11;
const MAX_FIGURE_WIDTH = 860;
const ROW_HEIGHT = 30;
const BAR_HEIGHT = 11;
const FIRST_BAR_TOP = 32;
const LEFT_MARGIN = 6;
const RIGHT_MARGIN = 66;
const BOTTOM_MARGIN = 38;
const MIN_TICK_SPACING = 70;

const textMeasurer = document.createElement("canvas").getContext("2d");
textMeasurer.font = `${FONT_SIZE}px ${FONT_FAMILY}`;

/** Parse base64 of zlib-compressed JSON. */
async function decodePayload(base64Text) {
  const bytes = Uint8Array.from(atob(base64Text), (character) => character.charCodeAt(0));
  const jsonStream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(jsonStream).json();
}

function createSvgElement(tagName, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

/** Shorten `text`, with an ellipsis, until it is at most `maxWidth` pixels wide in the figure's font. */
function truncateToWidth(text, maxWidth) {
  while (text.length > 1 && textMeasurer.measureText(text).width > maxWidth) text = text.slice(0, -2) + "…";
  return text;
}

/** Format a count and its noun, as in "1 hit" or "2,000 hits". */
function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Return the smallest step, in residues, of 1, 2 or 5 times a power of ten that keeps the ticks far enough apart. */
function chooseTickStep(queryLength, axisWidth) {
  const minStep = Math.max(1, (queryLength * MIN_TICK_SPACING) / axisWidth);
  const powerOfTen = 10 ** Math.floor(Math.log10(minStep));
  const candidateSteps = [1, 2, 5, 10].map((factor) => factor * powerOfTen);
  return candidateSteps.find((step) => step >= minStep);
}

/** Return an SVG, `width` pixels wide, with a row for each top target and a bar over each query interval in `hits`. */
function drawQueryCoverage(query, hits, width, style) {
  const plottedHits = hits.filter((hit) => hit.row_index < style.max_rows);
  const rowCount = plottedHits.at(-1).row_index + 1;
  const axisWidth = width - LEFT_MARGIN - RIGHT_MARGIN;
  const axisY = ROW_HEIGHT * rowCount + 22;
  const height = axisY + BOTTOM_MARGIN;
  const svg = createSvgElement("svg", {
    width: `${width}px`,
    height: `${height}px`,
    viewBox: `0 0 ${width} ${height}`,
    "font-family": FONT_FAMILY,
    "font-size": FONT_SIZE,
    fill: style.text_colour,
  });
  const toPixelX = (position) => LEFT_MARGIN + (axisWidth * position) / query.length;
  const addShape = (tagName, attributes) => svg.append(createSvgElement(tagName, attributes));
  const addLabel = (x, y, anchor, text) => svg.append(createSvgElement("text", { x, y, "text-anchor": anchor }, text));

  addLabel(width, 12, "end", "E-value");
  plottedHits.forEach((hit, hitIndex) => {
    const barTop = FIRST_BAR_TOP + ROW_HEIGHT * hit.row_index;
    const barLeft = toPixelX(Math.min(hit.start, hit.end) - 1);
    const barRight = toPixelX(Math.max(hit.start, hit.end));
    const isFirstInRow = hit.row_index !== plottedHits[hitIndex - 1]?.row_index;
    if (isFirstInRow) {
      const guideLine = `M${LEFT_MARGIN} ${barTop + BAR_HEIGHT / 2}h${axisWidth}`;
      addShape("path", { d: guideLine, stroke: style.nonsignificant_colour });
    }
    addShape("rect", {
      x: barLeft,
      y: barTop,
      width: barRight - barLeft,
      height: BAR_HEIGHT,
      fill: hit.is_significant ? style.significant_colour : style.nonsignificant_colour,
      stroke: style.text_colour,
      "stroke-width": 0.5,
    });
    if (isFirstInRow) {
      addLabel(LEFT_MARGIN, barTop - 4, "start", truncateToWidth(hit.title, axisWidth));
      addLabel(width, barTop + 10, "end", hit.cells[EVALUE_CELL_INDEX]);
    }
  });

  let axisPath = `M${LEFT_MARGIN} ${axisY}h${axisWidth}`;
  const tickStep = chooseTickStep(query.length, axisWidth);
  for (let position = 0; position <= query.length; position += tickStep) {
    axisPath += `M${toPixelX(position)} ${axisY}v4`;
    addLabel(toPixelX(position), axisY + 16, "middle", position);
  }
  addShape("path", { d: axisPath, stroke: style.text_colour, fill: "none" });
  const axisLabel = truncateToWidth(`Position in ${query.name}`, axisWidth);
  addLabel(LEFT_MARGIN + axisWidth / 2, axisY + 33, "middle", axisLabel);
  return svg;
}

/** Return a highlighted `details` element for an alignment. Only a query's first alignment starts open. */
function createAlignmentElement([heading, caption, text], alignmentIndex) {
  const details = document.getElementById("alignment-template").content.firstElementChild.cloneNode(true);
  const [headingElement, captionElement, preElement] = details.children;
  headingElement.textContent = heading;
  captionElement.textContent = caption;
  preElement.textContent = text;
  highlightAlignment(preElement);
  details.open = alignmentIndex === 0;
  return details;
}

/** Return the sentences that give a query's length and hit count, and say whether the page omits some of its HSPs. */
function describeQuery(query) {
  const hitsText = query.hit_count ? formatCount(query.hit_count, "hit") : "no hit";
  let description = `${query.name} has ${formatCount(query.length, "letter")} and ${hitsText}.`;
  if (query.included_count < query.hsp_count) {
    const totalText = formatCount(query.hsp_count, "alignment");
    description += ` This page holds the first ${query.included_count} of its ${totalText}; the table of hits has all.`;
  }
  return description;
}

/** Replace the body of `table` with one row for each of `hits`, and clear its sort indicator. */
function populateHitTable(table, hits) {
  const headings = table.rows[0].cells;
  const tableBody = table.tBodies[0];
  tableBody.replaceChildren();
  for (const heading of headings) heading.ariaSort = null;
  for (const hit of hits) {
    const row = tableBody.insertRow();
    hit.cells.forEach((textContent, columnIndex) => {
      Object.assign(row.insertCell(), { textContent, className: headings[columnIndex].className });
    });
  }
}

/** Show the description, figure, hits and alignments of a query. `queryIndex` is undefined if no name matched. */
function showQuery(payload, queryIndex) {
  const query = payload.queries[queryIndex];
  const description = document.getElementById("query-description");
  description.textContent = query ? describeQuery(query) : "No query has such a name.";
  const panel = document.getElementById("hits");
  panel.hidden = !query?.included_count;
  if (panel.hidden) return;

  const hits = payload.hits.slice(query.first_index, query.first_index + query.included_count);
  const figure = panel.querySelector("figure");
  const figureWidth = Math.min(figure.clientWidth, MAX_FIGURE_WIDTH);
  figure.dataset.name = `query${queryIndex + 1}`;
  figure.firstElementChild.replaceChildren(drawQueryCoverage(query, hits, figureWidth, payload.style));
  populateHitTable(panel.querySelector("table"), hits);

  const alignments = payload.alignments[queryIndex] ?? [];
  const alignmentContainer = document.getElementById("alignments");
  if (alignments.length) {
    alignmentContainer.replaceChildren(...alignments.map(createAlignmentElement));
  } else {
    alignmentContainer.replaceChildren("To see this query's alignments, search with it alone or use --outfmt 0.");
  }
}

/** List up to MAX_DROPDOWN_OPTIONS of the queries at `matchingIndices`, around `selectedIndex`, and select that one. */
function populateDropdown(dropdown, queries, matchingIndices, selectedIndex) {
  const windowStart = Math.max(0, matchingIndices.indexOf(selectedIndex) - MAX_DROPDOWN_OPTIONS / 2);
  const listedIndices = matchingIndices.slice(windowStart, windowStart + MAX_DROPDOWN_OPTIONS);
  const options = listedIndices.map((queryIndex) => {
    const query = queries[queryIndex];
    return new Option(`${query.name} (${formatCount(query.hit_count, "hit")})`, queryIndex);
  });
  dropdown.replaceChildren(...options);
  const omittedCount = matchingIndices.length - listedIndices.length;
  if (omittedCount > 0) {
    const placeholder = new Option(`Type a name to find the other ${omittedCount}`);
    placeholder.disabled = true;
    dropdown.add(placeholder);
  }
  dropdown.value = selectedIndex;
}

/** Return the index of the first query with a significant hit, or else of the first with any hit, or else 0. */
function findInitialQuery({ queries, hits }) {
  const hasHit = (query) => query.included_count > 0;
  const hasSignificantHit = (query) => hasHit(query) && hits[query.first_index].is_significant;
  const candidateIndices = [queries.findIndex(hasSignificantHit), queries.findIndex(hasHit), 0];
  return candidateIndices.find((queryIndex) => queryIndex >= 0);
}

/** Attach the handlers of the search input, the dropdown and the table of best hits, and show the first query. */
function initialiseQueryBrowser(payload) {
  const selector = document.getElementById("query-selector");
  const [searchInput, dropdown] = selector.children;
  const section = selector.closest("section");

  /** List the queries whose names contain the search text. Show `selectedIndex`, or by default the best match. */
  function selectQuery(selectedIndex) {
    const searchText = searchInput.value.trim().toLowerCase();
    const names = payload.queries.map((query) => query.name.toLowerCase());
    const matchingIndices = [...names.keys()].filter((queryIndex) => names[queryIndex].includes(searchText));
    selectedIndex ??= matchingIndices.find((queryIndex) => names[queryIndex] === searchText) ?? matchingIndices[0];
    populateDropdown(dropdown, payload.queries, matchingIndices, selectedIndex);
    showQuery(payload, selectedIndex);
  }

  searchInput.oninput = () => selectQuery();
  dropdown.onchange = () => showQuery(payload, Number(dropdown.value));
  const bestHitRows = section.nextElementSibling.querySelector("tbody").rows;
  [...bestHitRows].forEach((row, queryIndex) => {
    const nameCell = row.cells[0];
    const button = createElement("button", { className: "query-link", textContent: nameCell.textContent });
    button.onclick = () => {
      searchInput.value = "";
      selectQuery(queryIndex);
      section.scrollIntoView();
    };
    nameCell.replaceChildren(button);
  });
  selectQuery(findInitialQuery(payload));
}

decodePayload(document.getElementById("query-payload").textContent).then(initialiseQueryBrowser);

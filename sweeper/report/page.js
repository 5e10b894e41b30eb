const STATUS_COLUMN = 2;

const readEmbeddedJson = (parent) => JSON.parse(parent.querySelector('script[type="application/json"]').textContent);

// Numbers sort before text, and empty cells last, in both directions.
const getTypeOrder = (cell) => (Array.isArray(cell) ? 0 : cell ? 1 : 2);

function initializeLeaderboard(section) {
  const { leaderboard, axes } = readEmbeddedJson(section), { headers, rows } = leaderboard;
  const filterInput = section.querySelector("input");
  const showMoreButton = section.querySelector(".show-more");
  const clearButton = section.querySelector(".clear-brushes");
  const countLabel = section.querySelector(".count");
  const headerRow = section.querySelector("thead").insertRow();
  const tableBody = section.querySelector("tbody");
  const collator = new Intl.Collator("en", { numeric: true });
  let sortColumn = 0, sortDirection = 1, maxRowCount = 10, matches = rows, filterError = "";
  const plot = axes.length ? new ParallelCoordinates(section.querySelector("#parallel-coordinates"), axes, filterRows) : null;

  const compareCells = (a, b) =>
    getTypeOrder(a) - getTypeOrder(b) || sortDirection * (Array.isArray(a) ? a[1] - b[1] : collator.compare(a, b));

  function filterRows() {
    let matchesFilter = () => false;
    try {
      [matchesFilter, filterError] = [parseFilter(filterInput.value, leaderboard), ""];
    } catch (error) {
      filterError = error.message;
    }
    const indices = [...rows.keys()].filter((index) => (plot?.containsCandidate(index) ?? true) && matchesFilter(rows[index]));
    matches = indices.map((index) => rows[index]);
    plot?.setSelection(indices);
    clearButton.hidden = !plot?.brushes.size;
    renderRows();
  }

  function renderRows() {
    matches.sort((a, b) => compareCells(a[sortColumn], b[sortColumn]));
    tableBody.replaceChildren();
    for (const row of matches.slice(0, maxRowCount)) {
      const tableRow = tableBody.insertRow();
      tableRow.className = row[STATUS_COLUMN];
      for (const text of row.slice(0, headers.length).map(getCellText)) Object.assign(tableRow.insertCell(), { textContent: text, title: text });
    }
    [...headerRow.cells].forEach((headerCell, index) => {
      headerCell.ariaSort = index !== sortColumn ? null : sortDirection > 0 ? "ascending" : "descending";
    });
    const [shownCount, matchCount, totalCount] = [tableBody.rows, matches, rows].map(({ length }) => length.toLocaleString("en"));
    const filterNote = matches.length < rows.length ? ` that match, among ${totalCount}` : "";
    countLabel.textContent = filterError || `${shownCount} of ${matchCount}${filterNote}. Click a heading to sort.`;
    showMoreButton.hidden = maxRowCount >= matches.length;
  }

  headers.forEach((header, index) => {
    const headerCell = headerRow.appendChild(document.createElement("th"));
    headerCell.appendChild(document.createElement("button")).textContent = header;
    headerCell.onclick = () => {
      [sortColumn, sortDirection] = [index, index === sortColumn ? -sortDirection : 1];
      renderRows();
    };
  });
  filterInput.oninput = filterRows;
  clearButton.onclick = () => plot.clearBrushes();
  showMoreButton.onclick = () => {
    maxRowCount *= 5;
    renderRows();
  };
  filterRows();
}

async function renderFigures(figures) {
  for (const figure of figures) {
    const { data, layout } = readEmbeddedJson(figure);
    await Plotly.newPlot(figure.querySelector(".plot"), data, layout, { responsive: true, displayModeBar: false });
    await new Promise((resolve) => setTimeout(resolve)); // yield to the event loop, so that the page stays responsive
  }
  document.body.dataset.drawn = "true";
}

initializeLeaderboard(document.getElementById("leaderboard"));
renderFigures(document.querySelectorAll("figure"));

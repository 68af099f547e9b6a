// The table of results. Only the rows that are shown are built, however many the run has.

const resultsSection = byId("results");
const PAGE_ROWS = 100;
// Each column has its distinct `values`, and in `rows` the number of each result's value.
const index = JSON.parse(byId("index").textContent);
const valueOf = (column, result) => column.values[column.rows[result]];
/** What was last drawn, so that opening a row or a finding filters nothing again. */
const drawn = { filters: null, matching: [], summary: "", rows: [] };

/** The rows that are open, and whose contents are not there yet. */
const unpacking = new Set();

/** A test of results that looks at each distinct value only once. */
function where(column, isWanted) {
  const wanted = column.values.map(isWanted);
  return (result) => wanted[column.rows[result]];
}

function hasWord(word) {
  const columns = [index.case, index.target, index.status, index.detail, index.findings];
  const tests = columns.map((column) => where(column, (value) => `${value}`.toLowerCase().includes(word)));
  return (result) => tests.some((test) => test(result));
}

function isAt(place) {
  const hasPlace = where(index.places, (places) => places.includes(place));
  return (result) => hasPlace(index.case.rows[result]);
}

const RESULT_FILTERS = {
  text: (text) => wordsOf(text).map(hasWord),
  target: (name) => [where(index.target, (target) => target === name)],
  status: (name) => [where(index.status, (status) => status === name)],
  finding: (id) => [where(index.findings, (ids) => ids.includes(id))],
  place: (place) => [isAt(place)],
};

function matchingResults(view) {
  const chosen = Object.keys(RESULT_FILTERS).filter((name) => view.get(name));
  const tests = chosen.flatMap((name) => RESULT_FILTERS[name](view.get(name)));
  return tests.reduce((results, test) => results.filter(test), index.case.rows.map((_, at) => at));
}

/** In the numbers that the links to this table show: results, cases, differing and compared. */
function summarise(results) {
  const having = (statuses) =>
    results.filter(where(index.status, (status) => statuses.includes(status))).length.toLocaleString("en");
  const cases = new Set(results.map((result) => index.case.rows[result])).size;
  return (
    `${counted(results.length, "result")} of ${counted(cases, "case")}: ` +
    `${having(index.failing)} differing, ${having(index.compared)} compared`
  );
}

function resultRow(result) {
  const [name, target] = [valueOf(index.case, result), valueOf(index.target, result)];
  const row = element("tr");
  const cell = (properties) => Object.assign(row.insertCell(), properties);
  const opener = element("button", name, { type: "button", className: "opener", value: `${name} on ${target}` });
  cell({ className: "prose" }).append(opener);
  cell({ textContent: target }).dataset.label = "Runner";
  cell({ textContent: valueOf(index.status, result) }).dataset.label = "Status";
  cell({ textContent: valueOf(index.detail, result), className: "prose" });
  const links = valueOf(index.findings, result).filter(byId).map((id) => element("a", id, { href: `#${id}` }));
  cell({ className: "ids" }).append(...links);
  return { result, row, opener, expansion: null };
}

function drawExpansion(entry, isOpen) {
  entry.opener.setAttribute("aria-expanded", isOpen);
  if (isOpen && !entry.expansion) {
    entry.row.after((entry.expansion = element("tr")));
    const cell = Object.assign(entry.expansion.insertCell(), { colSpan: 5, className: "opened" });
    const numbers = [index.case.rows[entry.result], index.target.rows[entry.result]];
    const filled = resultDetails(...numbers, index.blockCases).then((details) => cell.append(details));
    unpacking.add(filled);
    filled.finally(() => unpacking.delete(filled));
  } else if (!isOpen) {
    entry.expansion?.remove();
    entry.expansion = null;
  }
}

const rowsWanted = (view) => Math.max(PAGE_ROWS, parseInt(view.get("rows")) || 0);

function drawResults(view) {
  drawFilters(view, resultsSection);
  const filters = JSON.stringify(filterNames(resultsSection).map((name) => view.get(name)));
  if (filters !== drawn.filters) {
    const matching = matchingResults(view);
    Object.assign(drawn, { filters, matching, summary: summarise(matching), rows: [] });
    byId("result-rows").replaceChildren();
  }
  const shown = Math.min(rowsWanted(view), drawn.matching.length);
  for (const { row, expansion } of drawn.rows.splice(shown)) {
    row.remove();
    expansion?.remove();
  }
  for (const entry of drawn.matching.slice(drawn.rows.length, shown).map(resultRow)) {
    drawn.rows.push(entry);
    byId("result-rows").append(entry.row);
  }
  for (const entry of drawn.rows) drawExpansion(entry, view.has("row", entry.opener.value));
  const isCut = shown < drawn.matching.length;
  byId("result-more").hidden = !isCut;
  byId("result-count").textContent =
    drawn.summary + (isCut ? `. Showing the first ${shown.toLocaleString("en")}` : "");
  makeOneStop(byId("result-rows").parentElement);
}

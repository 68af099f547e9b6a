"use strict";
// Everything from the run reaches the page through textContent, so it can never become markup.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const PAGE = 100;

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

// Findings

const findings = [...document.querySelectorAll(".finding")];
const findingFilters = [...document.querySelectorAll("#findings select")];
// Without the whole repro, whose boilerplate would match most searches.
const findingTexts = findings.map((finding) =>
  (finding.querySelector("summary").textContent + finding.querySelector(".columns").textContent).toLowerCase());

function filterFindings() {
  const words = byId("finding-search").value.toLowerCase().split(/\s+/);
  findings.forEach((finding, index) => {
    finding.hidden = !(
      words.every((word) => findingTexts[index].includes(word)) &&
      findingFilters.every((select) => !select.value || finding.dataset[select.dataset.field] === select.value)
    );
  });
  byId("finding-count").textContent = `${findings.filter((f) => !f.hidden).length} of ${findings.length}`;
}

function revealFinding(id) {
  const finding = findings.find((candidate) => candidate.id === id);
  if (!finding) return;
  finding.hidden = false;
  finding.open = true;
  finding.scrollIntoView();
}

async function copyRepro(button) {
  const repro = button.closest(".finding").querySelector(".repro");
  try {
    await navigator.clipboard.writeText(repro.textContent);
    button.textContent = "Copied";
  } catch {
    // There is no clipboard API on a page served over plain http.
    repro.closest("details").open = true;
    getSelection().selectAllChildren(repro);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected: press Ctrl-C";
  }
  setTimeout(() => (button.textContent = "Copy repro"), 2000);
}

// Results. Only one page of rows is ever built, however many there are.

const lowerCases = data.cases.map(([id]) => id.toLowerCase());
const lowerTexts = data.texts.map((text) => text.toLowerCase());
const isFailing = data.statuses.map((status) => data.failing.includes(status));
let place = null;
let matching = [];
let shown = 0;

function filterResults() {
  const words = byId("result-search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const target = byId("result-target").value;
  const status = byId("result-status").value;
  const found = data.results.filter((row) =>
    (target === "" || row[1] === Number(target)) &&
    (status === "" || data.statuses[row[2]] === status) &&
    (place === null || data.cases[row[0]][2].includes(place)) &&
    words.every((word) =>
      lowerCases[row[0]].includes(word) || lowerTexts[row[3]].includes(word) || lowerTexts[row[4]].includes(word)));
  matching = found.filter((row) => isFailing[row[2]]).concat(found.filter((row) => !isFailing[row[2]]));
  byId("result-count").textContent = `${matching.length.toLocaleString("en")} of ${data.results.length.toLocaleString("en")}`;
  byId("result-place").hidden = place === null;
  byId("result-rows").replaceChildren();
  shown = 0;
  showMore();
}

function showMore() {
  byId("result-rows").append(...matching.slice(shown, shown + PAGE).map(resultRow));
  shown += PAGE;
  byId("result-more").hidden = shown >= matching.length;
}

function resultRow(result) {
  const [caseNumber, target, status, detail, ids] = result;
  const row = element("tr");
  const toggle = element("button", data.cases[caseNumber][0], { type: "button", ariaExpanded: "false" });
  let expansion = null;
  toggle.addEventListener("click", () => {
    if (expansion) expansion.hidden = !expansion.hidden;
    else row.after((expansion = expandedRow(result)));
    toggle.ariaExpanded = String(!expansion.hidden);
  });
  row.insertCell().append(toggle);
  for (const text of [data.targets[target], data.statuses[status], data.texts[detail]]) {
    row.insertCell().textContent = text;
  }
  const links = data.texts[ids].split(" ").filter(Boolean).map((id) => element("a", id, { href: `#${id}` }));
  row.insertCell().append(...links);
  return row;
}

function expandedRow([caseNumber, , , , , mismatches, total]) {
  const sides = element("div");
  for (const mismatch of mismatches) {
    const [what, ...values] = data.texts[mismatch].split("\0");
    const table = element("table", "", { className: "sides" });
    table.createCaption().textContent = what;
    table.insertRow().append(element("th", "eager"), element("th", "compiled"));
    const row = table.insertRow();
    for (const value of values) row.insertCell().append(element("pre", value));
    sides.append(table);
  }
  if (total > mismatches.length) sides.append(element("p", `${total - mismatches.length} more in mismatches.csv`));
  const columns = element("div", "", { className: "columns" });
  columns.append(element("pre", data.cases[caseNumber][1], { className: "source" }), sides);
  const row = element("tr");
  Object.assign(row.insertCell(), { colSpan: 5 }).append(columns);
  return row;
}

function showResults({ target = "", status = "", search = "", place: number, label }) {
  byId("result-target").value = target;
  byId("result-status").value = status;
  byId("result-search").value = search;
  place = number === undefined ? null : Number(number);
  byId("result-place").textContent = `${label} ✕`;
  filterResults();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (event.target.matches(".copy")) copyRepro(event.target);
  else if (link?.closest("main") && link.getAttribute("href") === "#results") showResults(link.dataset);
  else if (link) revealFinding(link.hash.slice(1));
});
byId("result-more").addEventListener("click", showMore);
byId("result-place").addEventListener("click", () => {
  place = null;
  filterResults();
});
byId("results").addEventListener("input", filterResults);
byId("findings").addEventListener("input", filterFindings);
if (findings.length) filterFindings();
filterResults();
revealFinding(location.hash.slice(1));

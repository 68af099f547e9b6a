// Turns what the reader does into a new view, and draws the view.

const openInMarkup = new Set(all("details[open]"));
let view;
/** The search box that made the last step of the history, in which more typing makes no more. */
let typingIn = null;

/** A filter opens the folds, so that what it counts is what is seen. */
const isOpenByDefault = (details) =>
  openInMarkup.has(details) || (details.matches(".fold") && isFiltered(view, findingsSection));

function draw() {
  for (const details of all("details")) details.open = view.isOpen(details.id, isOpenByDefault(details));
  drawFindings(view);
  drawResults(view);
}

function commit(searchBox = null) {
  const isSameStep = (searchBox && searchBox === typingIn) || `${view}` === location.hash;
  if (!isSameStep) saveScroll();
  history[isSameStep ? "replaceState" : "pushState"]({ scrollY }, "", `${view}`);
  typingIn = searchBox;
  draw();
}

function scrollToPlace() {
  const place = byId(view.at) ?? (byId("no-such-finding").hidden ? null : findingsSection);
  if (!place) return;
  place.scrollIntoView();
  // Tab goes on from there, as after a plain link.
  const focused = place.querySelector(":scope > summary") ?? Object.assign(place, { tabIndex: -1 });
  focused.focus({ preventScroll: true });
}

async function readAddress() {
  view = new View(location.hash);
  typingIn = null;
  draw();
  const saved = history.state;
  if (!saved) return scrollToPlace();
  restorePlace(saved);
  // An open row is unpacked a moment later, and until then the page may be too short.
  if (unpacking.size) await Promise.all(unpacking).then(() => restorePlace(saved));
}

/** Forgets what was opened, closed or paged under the section's earlier filters. */
function startFiltering(section) {
  view.at = section.id;
  if (section === resultsSection) for (const name of ["rows", "row"]) view.set(name, "");
  else for (const fold of all(".fold")) view.include("closed", fold.id, false);
}

function setFilter(control) {
  startFiltering(control.closest("section"));
  view.set(control.name, control.value);
  commit(control.type === "search" ? control : null);
}

function replaceFilters(section, wanted) {
  startFiltering(section);
  for (const name of filterNames(section)) view.set(name, wanted.get(name));
}

/** A link with a query sets its own section's filters. The rest of the view stays. */
function follow(href) {
  const wanted = new View(href);
  const place = byId(wanted.at);
  if (href.includes("?") || place.closest("[hidden]")) replaceFilters(place.closest("section"), wanted);
  view.at = wanted.at;
  for (const id of view.impliedOpen()) view.setOpen(id, true);
  commit();
  scrollToPlace();
  saveScroll();
}

function setOpen(details, isOpen) {
  const losesPlace = !isOpen && view.impliedOpen().includes(details.id);
  if (losesPlace) view.at = details.closest("section")?.id ?? "";
  view.setOpen(details.id, isOpen, isOpenByDefault(details));
  if (isOpen && details.matches(".finding")) view.at = details.id;
  commit();
}

function onClick(event) {
  const control = event.target.closest("a[href^='#'], summary, button:not(.copy)");
  // With a key held, a link opens in another tab.
  if (!control || (control.href && (event.ctrlKey || event.metaKey || event.shiftKey))) return;
  event.preventDefault();
  if (control.href) follow(control.getAttribute("href"));
  else if (control.matches("summary")) setOpen(control.parentElement, !control.parentElement.open);
  else if (control.matches(".chip")) setFilter(control);
  else {
    view.at = resultsSection.id;
    if (control.matches(".opener")) view.include("row", control.value, !view.has("row", control.value));
    else view.set("rows", rowsWanted(view) + PAGE_ROWS);
    commit();
  }
}

/** The browser opens a <details> by itself when its own search finds something there. */
function onToggle({ target: details }) {
  if (details.open !== view.isOpen(details.id, isOpenByDefault(details))) setOpen(details, details.open);
}

document.addEventListener("click", onClick);
document.addEventListener("input", (event) => setFilter(event.target));
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("toggle", onToggle, { capture: true });
addEventListener("popstate", readAddress);
readAddress();

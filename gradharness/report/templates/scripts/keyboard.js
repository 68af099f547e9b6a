// A table or list with data-arrows is one stop for Tab, and the arrow keys move inside it.

const CONTROLS = "a, button";
const STEPS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 };

function makeOneStop(group) {
  const controls = all(CONTROLS, group);
  const stop = controls.includes(document.activeElement) ? document.activeElement : controls[0];
  for (const control of controls) control.tabIndex = control === stop ? 0 : -1;
}

/** The nearest control in the same column, so that cells with no link are passed over. */
function controlInColumn(group, from, step) {
  const rows = all("tr, li", group);
  const start = rows.indexOf(from.closest("tr, li"));
  const column = from.closest("td")?.cellIndex;
  const ahead = step > 0 ? rows.slice(start + 1) : rows.slice(0, start).reverse();
  const controlOf = (row) => (row.cells ? row.cells[column] : row)?.querySelector(CONTROLS);
  return ahead.map(controlOf).find(Boolean);
}

function moveByArrow(event) {
  const [group, from, step] = [event.currentTarget, event.target, STEPS[event.key]];
  // Alt with an arrow is the browser's Back and Forward.
  if (!step || event.altKey || event.metaKey || !from.matches(CONTROLS)) return;
  const controls = all(CONTROLS, group);
  const isSideways = event.key === "ArrowLeft" || event.key === "ArrowRight";
  const to = isSideways ? controls[controls.indexOf(from) + step] : controlInColumn(group, from, step);
  if (!to) return;
  event.preventDefault();
  to.focus();
}

for (const group of all("[data-arrows]")) {
  makeOneStop(group);
  group.addEventListener("keydown", moveByArrow);
  group.addEventListener("focusin", () => makeOneStop(group));
}

// Small tools. A run's text reaches the page only through textContent, so it never becomes markup.

const byId = (id) => document.getElementById(id);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const wordsOf = (text) => (text ?? "").toLowerCase().split(/\s+/).filter(Boolean);

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

/** The node if it is a <details>, and each one around it. */
function detailsAround(node) {
  const nearest = node?.closest("details");
  return nearest ? [nearest, ...detailsAround(nearest.parentElement)] : [];
}

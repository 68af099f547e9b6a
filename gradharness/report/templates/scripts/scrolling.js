// Each step of the history keeps how far down the reader was. Left to itself, Chromium goes Back
// to the top of the section that the address names.

// Browsers limit how often a page may write to its history.
const SETTLED_MS = 200;
let settling;

function saveScroll() {
  clearTimeout(settling);
  history.replaceState({ scrollY }, "");
}

/** False for an address that was typed or followed, and so has no position yet. */
function restoreScroll() {
  clearTimeout(settling);
  if (history.state) scrollTo(0, history.state.scrollY);
  return Boolean(history.state);
}

history.scrollRestoration = "manual";
addEventListener("beforeunload", saveScroll);
addEventListener("scroll", () => {
  clearTimeout(settling);
  settling = setTimeout(saveScroll, SETTLED_MS);
});

// Each step of the history keeps how far down the reader was, and on which link.
// Left to itself, Chromium goes Back to the top of the section that the address names.

// Browsers limit how often a page may write to its history.
const SETTLED_MS = 200;
let settling;

function saveScroll() {
  clearTimeout(settling);
  history.replaceState({ scrollY, link: all("main a").indexOf(document.activeElement) }, "");
}

function restorePlace(saved) {
  clearTimeout(settling);
  scrollTo(0, saved.scrollY);
  all("main a")[saved.link]?.focus({ preventScroll: true });
}

history.scrollRestoration = "manual";
addEventListener("beforeunload", saveScroll);
addEventListener("scroll", () => {
  clearTimeout(settling);
  settling = setTimeout(saveScroll, SETTLED_MS);
});

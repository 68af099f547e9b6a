// Filtering and counting the findings, whose markup is in the page already.

const findingsSection = byId("findings");
// Not the names of the facts or the whole repro, whose fixed words would match most searches.
const SEARCHED = "summary strong, summary .tag, summary .muted, .harm, .place, .fix, .columns .source, caption, .sides td, dd";

const findings = all(".finding").map((card) => ({
  card,
  sightings: JSON.parse(card.dataset.facets),
  text: [card.dataset.words, ...all(SEARCHED, card).map((part) => part.textContent)].join(" ").toLowerCase(),
}));

function findingPasses({ sightings, text }, view) {
  const chosen = filterNames(findingsSection).filter((name) => name !== "q" && view.get(name));
  // A title that was copied from the terminal has backticks where the page has <code>.
  const isIn = (word) => text.includes(word) || text.includes(word.replaceAll("`", ""));
  return (
    wordsOf(view.get("q")).every(isIn) &&
    sightings.some((facets) => chosen.every((name) => facets[name].includes(view.get(name))))
  );
}

/** Comes after the folds are drawn, since it counts what they hide. */
function drawFindings(view) {
  const isUnknown = view.at.startsWith("gh-") && !byId(view.at);
  const notice = { hidden: !isUnknown, textContent: `This run has no finding ${view.at}.` };
  Object.assign(byId("no-such-finding"), notice);
  if (!findings.length) return;
  drawFilters(view, findingsSection);
  for (const finding of findings) finding.card.hidden = !findingPasses(finding, view);
  for (const part of all(".part")) {
    const number = all(".finding:not([hidden])", part).length;
    part.querySelector(".count").textContent = number;
    part.hidden = !number;
  }
  const matching = all(".finding:not([hidden])").length;
  const folded = all(".fold:not([open]) .finding:not([hidden])").length;
  byId("finding-count").textContent =
    `Showing ${matching - folded} of ${counted(findings.length, "finding")}` +
    (folded ? `; ${folded} more folded below` : "");
}

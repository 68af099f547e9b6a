// What an opened result shows: the case's source and its mismatches, from the compressed blocks.

const blocks = all("script.block");

async function unpack(block) {
  const bytes = Uint8Array.from(atob(block.textContent), (char) => char.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function sidesTable([what, ...values]) {
  const table = element("table", "", { className: "sides" });
  table.createCaption().textContent = what;
  table.insertRow().append(element("th", "eager"), element("th", "compiled"));
  const row = table.insertRow();
  for (const value of values) row.insertCell().append(element("pre", value));
  return table;
}

async function resultDetails(caseNumber, targetNumber, blockCases) {
  const cases = await unpack(blocks[Math.floor(caseNumber / blockCases)]);
  const { source, targets } = cases[caseNumber % blockCases];
  const { shown, more } = targets[targetNumber] ?? { shown: [], more: 0 };
  const sides = element("div");
  sides.append(...shown.map(sidesTable));
  if (more) sides.append(element("p", `${more} more in mismatches.csv`));
  const columns = element("div", "", { className: "columns" });
  columns.append(element("pre", source, { className: "source" }), sides);
  return columns;
}

// The runs' data, which `page.py` writes into the page. `RunSummary.for_page` lists what each run holds.

const DATA = JSON.parse(document.getElementById("data").textContent);
const RUNS = DATA.runs;
const HAS_SEVERAL_RUNS = RUNS.length > 1;

const COLOURS = {
  blue: "#3b7cf0",
  orange: "#e8790f",
  green: "#16a173",
  pink: "#d6409f",
  violet: "#8b5cf6",
  cyan: "#0fa3c2",
  red: "#e04545",
  olive: "#8a9a1c",
  brown: "#a9744f",
  grey: "#7b8798",
};

// Each run gets a colour. Once the colours are used up, they come round again with dashed lines.
const RUN_COLOURS = Object.values(COLOURS);
RUNS.forEach((run, index) => {
  run.colour = RUN_COLOURS[index % RUN_COLOURS.length];
  run.dash = index < RUN_COLOURS.length ? "solid" : "dash";
});

/** Return a Map from each key to the items that have it, in the order in which the keys first appear. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

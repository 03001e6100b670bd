// What gets a colour and a line of its own: a run, or the runs that differ only in their seed. Either is a "group".

const GROUP_COLOURS = Object.values(COLOURS);
// Runs that have little in common differ in more settings than a name can hold.
const MAX_GROUP_NAME = 70;

let GROUPS = [];
let groupsByRunId = new Map();

function hasSeeds() {
  return DATA.groups.some((group) => group.runs.length > 1);
}

function isGrouped() {
  return VIEW.groupsSeeds && hasSeeds();
}

function makeGroups() {
  GROUPS = isGrouped() ? DATA.groups.map(groupOfSeeds) : RUNS.map(groupOfOne);
  groupsByRunId = new Map();
  GROUPS.forEach((group, index) => {
    // Once the colours are used up, they come round again with dashed lines.
    group.colour = GROUP_COLOURS[index % GROUP_COLOURS.length];
    group.dash = Math.floor(index / GROUP_COLOURS.length) % 2 ? "dash" : "solid";
    for (const run of group.runs) groupsByRunId.set(run.id, group);
  });
}

function groupOfOne(run) {
  return { id: run.id, name: run.name, runs: [run] };
}

function groupOfSeeds({ name, runs: places }) {
  const runs = places.map((place) => RUNS[place]);
  const nameOfRuns = runs.length > 1 ? `${runs[0].name} and ${runs.length - 1} more` : runs[0].name;
  return { id: `seeds of ${runs[0].id}`, name: name.length > MAX_GROUP_NAME ? nameOfRuns : name, runs };
}

function shownGroups() {
  return GROUPS.filter((group) => !VIEW.hidden.includes(group.id));
}

function shownRuns() {
  return shownGroups().flatMap((group) => group.runs);
}

function groupLabel(group) {
  return el("span", swatch(group.colour, group.dash), group.name);
}

function runLabel(run) {
  const { colour, dash } = groupsByRunId.get(run.id);
  return el("span", swatch(colour, dash), run.name);
}

/** Return the mean of the curves of several seeds, with their spread. A seed counts only as far as it has come. */
function acrossSeeds(lines) {
  const longest = lines.reduce((best, line) => (line.x.at(-1) > best.x.at(-1) ? line : best));
  const valuesByPoint = longest.x.map((x) =>
    lines.filter((line) => x >= line.x[0] && x <= line.x.at(-1)).map((line) => interpolate(line.x, line.mean, x)),
  );
  const means = valuesByPoint.map(meanOf);
  const deviation = (values, index) => Math.sqrt(meanOf(values.map((value) => (value - means[index]) ** 2)));
  return {
    ...longest,
    kind: "seeds",
    mean: means,
    std: valuesByPoint.map(deviation),
    low: valuesByPoint.map((values) => Math.min(...values)),
    high: valuesByPoint.map((values) => Math.max(...values)),
    size: valuesByPoint.map((values) => values.length),
  };
}

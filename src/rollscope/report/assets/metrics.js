// The return, every other curve, and the histograms.

const GROUPS = ["Episodes and your metrics", "Agents and policies", "Actions", "Learner", "Memory"];
// These come last in their groups. In Memory, the lines that grew most come first.
const ROUTINE = /^(length|return\/recent|restarts|broken_episodes|learn\/.*\/(lr|clip|entropy_weight|epochs|rows|reward_scale|grad_norm))$/;
const BASELINE_COLOURS = ["#7b8798", "#8b5cf6", "#16a173", "#d6409f"];

/** With one run, colour tells training from evaluation. With several, colour is the run, and evaluation is dotted. */
function seriesOf(run, curve) {
  const source = curve.on_demand ? "evaluate()" : curve.key.match(/^(train|eval)\//)?.[1];
  const evaluated = Boolean(source) && source !== "train";
  // An action's share is a mean of ones and zeros, whose spread adds nothing.
  const plain = /^(train|eval)\/actions\//.test(curve.key);
  if (!SEVERAL) {
    const [colour, dash] = curve.on_demand ? [PALETTE[3], "diamond"] : [PALETTE[Number(evaluated)], "solid"];
    return { curve, plain, label: source ?? "value", colour, dash };
  }
  const own = { label: run.name, colour: run.colour, dash: run.dash };
  if (!evaluated || (curve.kind === "interval" && !curve.on_demand)) return { curve, plain, ...own };
  const key = { label: source, colour: "inherit", dash: curve.on_demand ? "diamond" : "dot" };
  return { curve, plain, ...own, label: `${run.name} (${source})`, dash: key.dash, legend: [own, key] };
}

const seriesWhere = (test) => RUNS.flatMap((run) => run.curves.filter(test).map((curve) => seriesOf(run, curve)));

function returnCard() {
  const series = seriesWhere(({ key, kind }) => kind === "spread" && /^(train|eval)\/return$/.test(key));
  if (!series.length) return el(".card.chart", el("h3", "Return"), el(".empty", "No episode has ended yet."));
  const baselines = SEVERAL ? [] : RUNS[0].curves.filter(({ key }) => /^eval\/vs\/[^/]+\/return\/mean$/.test(key));
  baselines.forEach((curve, place) => {
    const colour = BASELINE_COLOURS[place % BASELINE_COLOURS.length];
    series.push({ curve, label: `${curve.key.split("/")[2]} (baseline)`, colour, dash: "dash", plain: true });
  });
  const card = curveCard("Return", "per episode", series);
  const bands = [["std", "mean ± std"], ["range", "min to max"], ["none", "mean only"]];
  const chooser = select("What every chart's band shows", bands, (kind) => {
    bandKind = kind;
    PLOTS.forEach(refresh);
  });
  card.firstChild.classList.add("grow");
  card.prepend(el(".row", card.firstChild, chooser));
  card.classList.add("tall");
  return card;
}

function groupOf(name) {
  const patterns = [/^(agent|policy)\/.*\/return$/s, /^actions\//, /^learn\//, /^memory\//];
  return GROUPS[patterns.findIndex((pattern) => pattern.test(name)) + 1];
}

/** One item for each metric, which holds its training and evaluation curves in every run. */
function metricItems() {
  const nameOf = ({ curve }) => curve.key.replace(/^(train|eval)\//, "");
  const series = seriesWhere(({ key }) => !/^(eval\/vs\/|time\/(sample|learn|evaluate|video|iteration)_s$|time\/env_steps_per_s$)/.test(key));
  return [...groupBy(series, (each) => `${each.curve.kind} ${nameOf(each)}`).values()].map((members) => {
    const [name, { kind }] = [nameOf(members[0]), members[0].curve];
    const note = name === "return/recent" ? "mean of the last 100 episodes" : kind === "spread" ? "mean" : "";
    const text = members.map(({ curve }) => curve.key + (kind === "spread" ? "/mean" : "")).join(" ");
    const grown = name.includes("/growth_mb/") && Math.max(...members.map(({ curve }) => curve.mean.at(-1)));
    const rank = grown ? 1 / grown : Number(ROUTINE.test(name));
    return { name, text, rank, group: groupOf(name), make: () => curveCard(name, note, members) };
  });
}

function searchable(id, title, items, arrange) {
  if (!items.length) return;
  const body = el("");
  const count = el("span.soft", { role: "status" });
  function show(matches) {
    const found = items.filter((item) => matches(item.text));
    count.textContent = (found.length < items.length ? `${whole(found.length)} of ` : "") + counted(items.length, "chart");
    fill(body, found.length ? arrange(found, found.length < items.length) : el(".card.empty", "Nothing has that name."));
  }
  show(() => true);
  section(id, heading(title, count, search(`Search ${title.toLowerCase()}`, show)), body);
}

function showMetrics() {
  searchable("metrics", "Metrics", metricItems().sort((one, other) => one.rank - other.rank), (found, searching) => {
    // The return has its chart at the top, and comes here only when it is asked for.
    const groups = groupBy(found.filter((item) => searching || item.name !== "return"), (item) => item.group);
    return GROUPS.filter((name) => groups.has(name)).map((name) => {
      return [el("h4", name), cardGrid(groups.get(name), name === GROUPS[0] ? 24 : 6)];
    });
  });
}

function showHistograms() {
  const all = RUNS.flatMap((run) => run.histograms.map((each) => ({ text: each.key, make: () => heatmapCard(run, each) })));
  const items = [...groupBy(all, (item) => item.text).values()].flat();
  searchable("histograms", "Histograms", items, (found) => cardGrid(found));
}


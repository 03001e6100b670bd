// The chart of the return, and the Metrics and Histograms sections.

const BASELINE_COLOURS = [COLOURS.grey, COLOURS.violet, COLOURS.green, COLOURS.pink];
const BAND_OPTIONS = [
  ["std", "mean ± std"],
  ["range", "min to max"],
  ["none", "mean only"],
];

// The Metrics section's groups, in order. A metric that matches no pattern goes in the first.
const METRIC_GROUPS = [
  { title: "Episodes and your metrics", firstCount: 24 },
  { title: "Agents and policies", firstCount: 6, pattern: /^(agent|policy)\/.*\/return$/s },
  { title: "Matches and self-play", firstCount: 3, pattern: /^((.+\/)?match|self_play)\// },
  { title: "Actions", firstCount: 6, pattern: /^actions\// },
  { title: "Learner", firstCount: 6, pattern: /^learn\// },
  { title: "Memory", firstCount: 6, pattern: /^memory\// },
];
// Metrics that few readers look for, which come after the others of their group.
const ROUTINE_METRICS = [
  /^(length|return\/recent|restarts|broken_episodes)$/,
  /^learn\/.*\/(lr|clip|entropy_weight|epochs|rows|reward_scale|grad_norm)$/,
];
// Lone keys that count what was left out, cut off or spent on evaluation. They come last of all.
const BOOKKEEPING_KEYS = [/^eval\/(.+\/)?(dropped|cut_off)$/, /^train\/.+\/dropped$/, /^eval_env_steps$/];
// The keys that the Games, Baselines and Time sections show.
const SHOWN_ELSEWHERE = [
  MATCH_SCORE,
  /^self_play\/rating$/,
  /^eval\/vs\//,
  /^time\/(sample|learn|evaluate|video|iteration)_s$/,
  /^time\/env_steps_per_s$/,
];

function matchesAny(patterns, text) {
  return patterns.some((pattern) => pattern.test(text));
}

function returnCard() {
  const returns = seriesWhere((curve) => curve.kind === "spread" && /^(train|eval)\/return$/.test(curve.key));
  if (returns.length === 0) return el(".card.chart", el("h3", "Return"), el(".empty", "No episode has ended yet."));
  const baselines = HAS_SEVERAL_RUNS ? [] : baselineReturns(RUNS[0]);
  const card = curveCard("Return", "per episode", [...returns, ...baselines]);
  card.classList.add("tall");

  const title = card.firstChild;
  title.classList.add("grow");
  card.prepend(el(".row", title, select("What every chart's band shows", BAND_OPTIONS, setBandKind)));
  return card;
}

/** Return a series for each baseline's mean return. */
function baselineReturns(run) {
  const seriesList = [];
  for (const curve of run.curves) {
    const match = curve.key.match(/^eval\/vs\/(?<baseline>[^/]+)\/return\/mean$/);
    if (!match) continue;
    const colour = BASELINE_COLOURS[seriesList.length % BASELINE_COLOURS.length];
    seriesList.push({ curve, label: `${match.groups.baseline} (baseline)`, colour, dash: "dash", hidesBand: true });
  }
  return seriesList;
}

function showMetrics() {
  const items = metricItems().sort((first, second) => first.rank - second.rank);
  showSearchableSection("metrics", "Metrics", items, groupedMetricGrids);
}

/** Return an item for each chart of the Metrics section. It holds a metric's curves from every run and source. */
function metricItems() {
  const allSeries = seriesWhere((curve) => !matchesAny(SHOWN_ELSEWHERE, curve.key));
  const seriesByMetric = groupBy(allSeries, ({ curve }) => `${curve.kind} ${metricName(curve)}`);
  return [...seriesByMetric.values()].map(metricItem);
}

function metricName(curve) {
  return curve.key.replace(/^(train|eval)\//, "");
}

function metricItem(seriesList) {
  const curves = seriesList.map((series) => series.curve);
  const name = metricName(curves[0]);
  const isMean = curves[0].kind === "spread";
  let note = isMean ? "mean" : "";
  if (name === "return/recent") note = `mean of the last ${RECENT_EPISODES} episodes`;
  return {
    name,
    searchText: curves.map((curve) => (isMean ? `${curve.key}/mean` : curve.key)).join(" "),
    group: METRIC_GROUPS.find((group) => group.pattern?.test(name)) ?? METRIC_GROUPS[0],
    rank: metricRank(name, curves),
    makeCard: () => curveCard(name, note, seriesList),
  };
}

/** Return a metric's place in its group, lowest first. Metrics of equal rank stay in the order of the log. */
function metricRank(name, curves) {
  if (name.includes("/growth_mb/")) {
    // The source lines whose memory grew most come first.
    const grownMb = Math.max(...curves.map((curve) => curve.mean.at(-1)));
    if (grownMb) return 1 / grownMb;
  }
  // A user's own metric may be called "dropped" too, but it is a mean and no lone key.
  if (curves.every((curve) => curve.kind === "value" && matchesAny(BOOKKEEPING_KEYS, curve.key))) return 2;
  if (matchesAny(ROUTINE_METRICS, name)) return 1;
  return 0;
}

function groupedMetricGrids(items, isSearching) {
  // The return has its chart at the top, and comes here only when it is asked for.
  const shownItems = isSearching ? items : items.filter((item) => item.name !== "return");
  const itemsByGroup = groupBy(shownItems, (item) => item.group);
  const groups = METRIC_GROUPS.filter((group) => itemsByGroup.has(group));
  return groups.map((group) => [el("h4", group.title), cardGrid(itemsByGroup.get(group), group.firstCount)]);
}

function showHistograms() {
  const items = RUNS.flatMap((run) =>
    run.histograms.map((heatmap) => ({ searchText: heatmap.key, makeCard: () => heatmapCard(run, heatmap) })),
  );
  // The same histogram of different runs goes side by side.
  const itemsByKey = groupBy(items, (item) => item.searchText);
  const orderedItems = [...itemsByKey.values()].flat();
  showSearchableSection("histograms", "Histograms", orderedItems, (matchingItems) => cardGrid(matchingItems));
}

/**
 * Fill a section with charts and a search box. Each item has a `searchText` and a `makeCard()`.
 * `layOut(matchingItems, isSearching)` returns the elements that show them.
 */
function showSearchableSection(id, title, items, layOut) {
  if (items.length === 0) return;
  const body = el("div");
  const status = el("span.soft", { role: "status" });

  function showMatching(matches) {
    const matchingItems = items.filter((item) => matches(item.searchText));
    const isSearching = matchingItems.length < items.length;
    const total = formatCount(items.length, "chart");
    status.textContent = isSearching ? `${formatInteger(matchingItems.length)} of ${total}` : total;
    if (matchingItems.length > 0) {
      setChildren(body, layOut(matchingItems, isSearching));
    } else {
      setChildren(body, el(".card.empty", "Nothing has that name."));
    }
  }

  showMatching(() => true);
  fillSection(id, heading(title, status, searchBox(`Search ${title.toLowerCase()}`, showMatching)), body);
}

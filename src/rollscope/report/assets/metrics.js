// The chart of the return beside the videos, and the Metrics section.

const RETURN_SOURCES = ["train/return", "eval/return"].map((key) => ({ key, kind: "spread" }));

// The Metrics section's groups, in order. A metric that matches no pattern goes in the first.
const METRIC_GROUPS = [
  { title: "Episodes and your metrics", firstCount: 24 },
  { title: "Agents and policies", firstCount: 6, pattern: /^(agent|policy)\/.*\/return$/s },
  { title: "Matches and self-play", firstCount: 3, pattern: /^((.+\/)?match|self_play)\// },
  { title: "Against baselines", firstCount: 6, pattern: /^([^/]+\/)?vs\// },
  { title: "Actions", firstCount: 6, pattern: /^actions\// },
  { title: "Learner", firstCount: 6, pattern: /^learn\// },
  { title: "Memory", firstCount: 6, pattern: /^memory\// },
  { title: "Time", firstCount: 6, pattern: /^time\// },
];
// Metrics that few readers look for, which come after the others of their group.
const ROUTINE_METRICS = [
  /^(length|return\/recent|restarts|broken_episodes)$/,
  /^learn\/.*\/(lr|clip|entropy_weight|epochs|rows|reward_scale|grad_norm)$/,
];
// Lone keys that count what was left out or cut off. They come last of all.
const BOOKKEEPING_KEYS = [/^eval\/(.+\/)?(dropped|cut_off)$/, /^train\/.+\/dropped$/];
// What other sections show comes here only when it is searched for, as do running totals.
const SHOWN_ELSEWHERE = [
  MATCH_SCORE,
  /^(train|eval)\/return$/,
  /^self_play\/rating$/,
  /^eval\/vs\//,
  /^eval\/[^/]+\/vs\/.*(?<!\/diff)$/s,
  /^time\/((sample|learn|evaluate|video|iteration)_s|env_steps_per_s)$/,
];

function matchesAny(patterns, text) {
  return patterns.some((pattern) => pattern.test(text));
}

function learningSection(section) {
  const pair = el(".pair");
  const player = new MediaPlayer();
  const emptyCard = el(".card.chart", el("h3", "Return"), el(".empty", "No episode has ended yet."));
  const getSeries = () => [...seriesOf(RETURN_SOURCES), ...baselineSeries()];
  section.append(pair);
  return (sources) => {
    const hasReturns = sources.some(({ key, kind }) => kind === "spread" && /^(train|eval)\/return$/.test(key));
    const card = hasReturns && curveCard("return", { title: "Return", note: "per episode", getSeries, isTall: true });
    arrange(pair, card || emptyCard, player.update() && player.card);
    return RUNS.length > 0;
  };
}

function metricsSection(section) {
  const body = el("div");
  const search = new ChartSearch("Metrics", "metricsSearch");
  const grids = METRIC_GROUPS.map((group) => new CardGrid(group.firstCount));
  const boxes = METRIC_GROUPS.map((group, place) => el("div", el("h4", group.title), grids[place].element));
  section.append(search.heading, body);
  return (sources) => {
    const items = metricItems(sources).sort((first, second) => first.rank - second.rank);
    const found = search.isActive() ? items.flatMap(itemsFound) : items.filter((item) => !item.isOnlyFound);
    const byGroup = groupBy(found, (item) => item.group);
    const filledBoxes = METRIC_GROUPS.map((group, place) => {
      grids[place].show(byGroup.get(group) ?? []);
      return byGroup.has(group) && boxes[place];
    });
    arrange(body, filledBoxes, search.report(found.length));
    return items.length > 0;
  };
}

/** Return an item for each chart of the Metrics section. It holds a metric's curves from every run and source. */
function metricItems(sources) {
  const byMetric = groupBy(sources, ({ key, kind }) => `${kind} ${metricName(key)}`);
  return [...byMetric.values()].map((metricSources) => metricItem(metricSources));
}

function metricName(key) {
  return key.replace(/^(train|eval)\//, "");
}

function metricItem(sources, stat = null) {
  const [{ key, kind }] = sources;
  // An interval's key ends in the name of its centre, which another of its stats replaces.
  const stemOf = (text) => (stat && kind === "interval" ? text.replace(/\/[^/]+$/, "") : text);
  const name = stemOf(metricName(key));
  const ending = stat ?? (kind === "spread" ? "mean" : "");
  const note = name === "return/recent" ? `mean of the last ${RECENT_EPISODES} episodes` : ending;
  // The card outlives this item, and the metric may come to have an evaluation curve.
  const keys = key === metricName(key) ? [key] : [`train/${metricName(key)}`, `eval/${metricName(key)}`];
  const getSeries = () => seriesOf(keys.map((sourceKey) => ({ key: sourceKey, kind, stat })));
  return {
    sources,
    searchText: sources.map((source) => [stemOf(source.key), ending].filter(Boolean).join("/")).join(" "),
    group: METRIC_GROUPS.find((group) => group.pattern?.test(name)) ?? METRIC_GROUPS[0],
    rank: metricRank(name, sources),
    isOnlyFound: kind === "counter" || sources.every((source) => matchesAny(SHOWN_ELSEWHERE, source.key)),
    makeCard: () => curveCard(`${kind} ${keys[0]} ${ending}`, { title: name, note, getSeries }),
  };
}

/** Return a metric's item if the search finds it, and otherwise those of its other stats that the search finds. */
function itemsFound(item) {
  const matches = matcher(VIEW.metricsSearch);
  if (matches(item.searchText)) return [item];
  const [{ key, kind }] = item.sources;
  const otherCount = key.endsWith("/score") ? "count" : "games";
  const stats = Object.keys(STATS[kind] ?? {}).filter((stat) => stat !== otherCount);
  return stats.map((stat) => metricItem(item.sources, stat)).filter((statItem) => matches(statItem.searchText));
}

/** Return a metric's place in its group, lowest first. Metrics of equal rank stay in the order of the log. */
function metricRank(name, sources) {
  if (name.includes("/growth_mb/")) {
    // The source lines whose memory grew most come first.
    const curves = RUNS.flatMap((run) => curvesOf(run, sources[0].key));
    const grownMb = Math.max(...curves.map((curve) => columnsOf(curve).mean.at(-1)));
    if (grownMb) return 1 / grownMb;
  }
  // A user's own metric may be called "dropped" too, but it is a mean and no lone key.
  if (sources.every(({ key, kind }) => kind === "value" && matchesAny(BOOKKEEPING_KEYS, key))) return 2;
  if (matchesAny(ROUTINE_METRICS, name)) return 1;
  return 0;
}

/** A section's heading, with its search box and the count of what was found. */
class ChartSearch {
  constructor(title, viewName) {
    this.viewName = viewName;
    this.status = el("span.soft", { role: "status" });
    this.nothingFound = el(".card.empty", "Nothing has that name.");
    this.heading = heading(title, this.status, searchBox(`Search ${title.toLowerCase()}`, viewName));
  }

  isActive() {
    return VIEW[this.viewName].trim() !== "";
  }

  /** Show how many charts there are, and return what stands in for them if there are none. */
  report(count) {
    redraw(this.status, formatCount(count, "chart"));
    return count === 0 && this.nothingFound;
  }
}

// The table of episodes, which is filtered, sorted and paged in the browser.

const EPISODES_PER_PAGE = 15;
const ASCENDING = 1;
const SOURCE_OPTIONS = [
  ["all", "Training and evaluation"],
  ["training", "Training"],
  ["evaluation", "Evaluation"],
];

/** `player` is the page's MediaPlayer, in which an episode's video is watched. It is null if there are no videos. */
function showEpisodes(player) {
  const episodes = RUNS.flatMap(episodesOf);
  if (episodes.length === 0) return;
  const episodeTable = new EpisodeTable(episodes, episodeColumns(player));
  const controls = [
    checkbox("Last tenth of the run", (onlyLastTenth) => episodeTable.filterBy({ onlyLastTenth })),
    checkbox("Can be replayed", (onlyReplayable) => episodeTable.filterBy({ onlyReplayable })),
    select("Source", SOURCE_OPTIONS, (source) => episodeTable.filterBy({ source })),
    searchBox("Search episodes", (matches) => episodeTable.filterBy({ matches })),
  ];
  fillSection("episodes", heading("Episodes", controls), noteOnMissingEpisodes(episodes.length), episodeTable.card);
}

function noteOnMissingEpisodes(listedCount) {
  const total = RUNS.reduce((sum, run) => sum + run.episodes.total, 0);
  if (listedCount >= total) return null;
  return el(
    "p.soft.heading",
    `The table holds ${formatInteger(listedCount)} of ${formatInteger(total)} episodes: the highest and lowest in ` +
      "each column, the latest, and an even sample. rs.load_run and rollscope export give them all.",
  );
}

/** Turn the rows that `episodes.py` writes into objects. `valueIn(column)` gives the return, length or a metric. */
function episodesOf(run) {
  const mediaByEpisode = new Map(run.media.map((item) => [item.episode, item]));
  const columnIndexes = new Map(run.episodes.columns.map((name, index) => [name, index]));
  return run.episodes.rows.map((row, order) => {
    const [id, iteration, evaluation, seed, terminated, replayable, values] = row;
    return {
      run,
      order,
      id,
      iteration,
      seed,
      source: evaluation ? "evaluation" : "training",
      ending: terminated ? "terminated" : "truncated",
      replayable,
      mediaItem: mediaByEpisode.get(id),
      valueIn: (column) => values[columnIndexes.get(column)],
    };
  });
}

/**
 * Return the table's columns. Each has a `name` and a `sortKey(episode)`. Its cells show `content(episode)`, or else
 * the sort key as a number. One that `isText` is aligned to the left.
 */
function episodeColumns(player) {
  const runColumn = {
    name: "run",
    isText: true,
    sortKey: (episode) => episode.run.name,
    content: (episode) => runLabel(episode.run),
  };
  const valueNames = new Set(RUNS.flatMap((run) => run.episodes.columns));
  const valueColumns = [...valueNames].map((name) => ({ name, sortKey: (episode) => episode.valueIn(name) }));
  return [
    { name: "episode", isText: true, sortKey: (episode) => episode.order, content: (episode) => episode.id },
    ...(HAS_SEVERAL_RUNS ? [runColumn] : []),
    { name: "iteration", sortKey: (episode) => episode.iteration },
    ...valueColumns,
    { name: "end", isText: true, sortKey: (episode) => episode.ending, content: (episode) => episode.ending },
    {
      name: "seed",
      sortKey: (episode) => (episode.seed == null ? null : Number(episode.seed)),
      content: (episode) => episode.seed ?? NO_VALUE,
    },
    {
      name: "replay",
      isText: true,
      sortKey: (episode) => (episode.replayable ? 0 : 1),
      content: (episode) => replayCell(episode, player),
    },
  ];
}

class EpisodeTable {
  constructor(episodes, columns) {
    this.episodes = episodes;
    this.columns = columns;
    this.filters = { source: "all", onlyReplayable: false, onlyLastTenth: false, matches: () => true };
    this.sortColumn = columns.find((column) => column.name === "return");
    this.sortDirection = ASCENDING;
    this.card = el(".card");
    this.showPage(0);
  }

  filterBy(changes) {
    Object.assign(this.filters, changes);
    this.showPage(0);
  }

  /** Sort by a column, or reverse the order if the table is sorted by it already. */
  sortBy(column) {
    this.sortDirection = column === this.sortColumn ? -this.sortDirection : ASCENDING;
    this.sortColumn = column;
    this.showPage(0);
  }

  showPage(page) {
    const matching = this.episodes.filter((episode) => this.passesFilters(episode));
    matching.sort((first, second) => this.compare(first, second));
    const start = page * EPISODES_PER_PAGE;
    const rows = matching.slice(start, start + EPISODES_PER_PAGE).map((episode) => this.row(episode));
    const headers = this.columns.map((column) => this.header(column));

    // A wide table stays scrolled to the column that was clicked.
    const scrollLeft = this.card.firstChild?.scrollLeft;
    setChildren(this.card, table(headers, rows), this.pager(page, matching.length));
    this.card.firstChild.scrollLeft = scrollLeft;
  }

  passesFilters(episode) {
    const { source, onlyReplayable, onlyLastTenth, matches } = this.filters;
    if (source !== "all" && source !== episode.source) return false;
    if (onlyReplayable && !episode.replayable) return false;
    if (onlyLastTenth && episode.iteration <= episode.run.episodes.late_after) return false;
    return matches(HAS_SEVERAL_RUNS ? `${episode.id} ${episode.run.name}` : episode.id);
  }

  /** Episodes without a value come last either way, and among equals those that can be replayed come first. */
  compare(first, second) {
    const firstKey = this.sortColumn.sortKey(first);
    const secondKey = this.sortColumn.sortKey(second);
    if (firstKey == null && secondKey != null) return 1;
    if (firstKey != null && secondKey == null) return -1;
    if (firstKey > secondKey) return this.sortDirection;
    if (firstKey < secondKey) return -this.sortDirection;
    return second.replayable - first.replayable;
  }

  header(column) {
    const button = el("button", { title: column.name, onclick: () => this.sortBy(column) }, column.name);
    const header = el(column.isText ? "th.text" : "th", button);
    if (column === this.sortColumn) header.ariaSort = this.sortDirection === ASCENDING ? "ascending" : "descending";
    return header;
  }

  row(episode) {
    const cells = this.columns.map((column) => {
      const content = column.content ? column.content(episode) : formatNumber(column.sortKey(episode));
      return el(column.isText ? "td.text" : "td", content);
    });
    return el("tr", cells);
  }

  pager(page, matchingCount) {
    const start = page * EPISODES_PER_PAGE;
    const end = Math.min(start + EPISODES_PER_PAGE, matchingCount);
    const range = `${formatInteger(start + 1)}–${formatInteger(end)} of ${formatInteger(matchingCount)}`;
    return el(
      ".row.pager",
      el("span.soft", matchingCount > 0 ? range : "No episode matches."),
      el("button", { disabled: page === 0, onclick: () => this.showPage(page - 1) }, "Previous"),
      el("button", { disabled: end === matchingCount, onclick: () => this.showPage(page + 1) }, "Next"),
    );
  }
}

/** The command that replays an episode, if its actions were kept, and a button for its video, if it has one. */
function replayCell(episode, player) {
  const watchButton = episode.mediaItem && el("button", { onclick: () => player.watch(episode.mediaItem) }, "Watch");
  if (!episode.replayable) {
    const title = "Its actions were not kept. With replay.keep = 'all', those of every seeded episode are.";
    return [el("span.soft", { title }, "not kept"), watchButton];
  }
  const command = el("code", `rollscope replay ${episode.run.argument} ${quoteForShell(episode.id)}`);
  const copyButton = el("button", { onclick: () => copyToClipboard(command, copyButton) }, "Copy");
  return [copyButton, command, watchButton];
}

function quoteForShell(text) {
  if (/^[\w.-]+$/.test(text)) return text;
  return `'${text.replaceAll("'", "'\\''")}'`;
}

async function copyToClipboard(command, button) {
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers may deny the clipboard to a local file.
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  setTimeout(() => {
    button.textContent = "Copy";
  }, 1500);
}

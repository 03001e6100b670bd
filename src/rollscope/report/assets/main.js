// Builds the page, and draws it again whenever the data or the view has changed.
//
// Each section's function fills its element with what lasts, such as a search box. It returns a function that brings the
// rest up to date, given `allSources()`, and says whether there is anything to show.

const SECTIONS = {
  summary: summarySection,
  toolbar: toolbarSection,
  learning: learningSection,
  findings: findingsSection,
  games: gamesSection,
  baselines: comparisonsSection,
  "other-evaluations": otherEvaluationsSection,
  episodes: episodesSection,
  metrics: metricsSection,
  histograms: histogramsSection,
  time: timeSection,
  settings: settingsSection,
  contents: contentsSection,
  footer: footerSection,
};
let sectionUpdates = null;

function showPage() {
  showData(embeddedData());
}

function showData(data) {
  DATA = data;
  RUNS = data.runs;
  render();
}

function render() {
  sectionUpdates ??= Object.entries(SECTIONS).map(([id, build]) => {
    const element = document.getElementById(id);
    return { element, update: build(element) };
  });
  makeGroups();
  const sources = allSources();
  for (const { element, update } of sectionUpdates) element.hidden = !update(sources);
  refreshAllPlots();
}

/** Link to each section that has something in it. The links leave the URL alone, since that holds the view. */
function contentsSection(contents) {
  const link = (section) => el("button", { onclick: () => section.scrollIntoView() }, section.dataset.label);
  return () => {
    redraw(contents, [...document.querySelectorAll("main > section:not([hidden])")].map(link));
    return true;
  };
}

function footerSection(footer) {
  return () => {
    const isPooled = RUNS.some((run) => run.curves.some((curve) => curve.pooled));
    redraw(
      footer,
      DATA.written_at && `Written ${formatDate(DATA.written_at)}. `,
      "Drag on a chart to zoom all of them, and double-click to go back. Click a name in a legend to hide its lines.",
      isPooled &&
        " On long curves a point pools neighbouring iterations: its mean, deviation and range are those of all their values.",
    );
    return RUNS.length > 0;
  };
}

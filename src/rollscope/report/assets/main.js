// Builds the page from top to bottom. The other scripts only define what this one calls.

function showPage() {
  const player = MEDIA_SERIES.length > 0 ? new MediaPlayer() : null;
  showSummary();
  fillSection("learning", el(".pair", returnCard(), player?.card));
  showGames();
  showComparisons();
  showOtherEvaluations();
  showMetrics();
  showHistograms();
  showEpisodes(player);
  showTime();
  showSettings();
  showContents();
  showFooter();
}

/** Link to each section that has something in it. */
function showContents() {
  const sections = [...document.querySelectorAll("section:not(:empty)")];
  const links = sections.map((section) => el("a", { href: `#${section.id}` }, section.dataset.label));
  fillSection("contents", links);
}

function showFooter() {
  let text = `Written ${formatDate(DATA.written_at)}. Drag on a chart to zoom, and double-click to go back.`;
  if (RUNS.some((run) => run.curves.some((curve) => curve.pooled))) {
    text +=
      " On long curves a point pools neighbouring iterations:" +
      " its mean, deviation and range are those of all their values.";
  }
  fillSection("footer", text);
}

showPage();

// What the logs show to be wrong with a run. `rollscope diagnose` finds more, by playing episodes.

const MAX_FINDINGS = 9;

function findingsSection(section) {
  const grid = el(".grid");
  const hint = el("p.soft.below");
  section.append(heading("Findings"), grid, hint);
  return () => {
    const found = shownGroups().flatMap(findingsOf);
    redraw(grid, found.slice(0, MAX_FINDINGS).map(findingCard));
    const more = found.length > MAX_FINDINGS && `${found.length - MAX_FINDINGS} more are not shown. `;
    const run = hasSeveralRuns() ? "RUN" : RUNS[0]?.argument;
    redraw(hint, more, "These come from the logs alone. To test them: ", el("code", `rollscope diagnose ${run}`));
    return found.length > 0;
  };
}

/** Return one finding of each kind that a group's runs have, with the `count` of those runs. */
function findingsOf(group) {
  // Every healthy run is still improving while it trains.
  const isNews = (run, finding) => finding.kind !== "still_improving" || run.state !== "running";
  const all = group.runs.flatMap((run) => run.findings.filter((finding) => isNews(run, finding)));
  const byKind = groupBy(all, (finding) => (group.runs.length > 1 ? finding.kind : finding.headline));
  return [...byKind.values()].map((same) => ({ ...same[0], group, count: Math.min(same.length, group.runs.length) }));
}

function findingCard({ group, count, headline, evidence, advice }) {
  const seeds = group.runs.length > 1 && `, on ${count} of ${group.runs.length} seeds, such as:`;
  return el(
    ".card.finding",
    hasSeveralRuns() && el("p.soft", groupLabel(group), seeds),
    el("h3", headline),
    el("p.soft", evidence),
    el("p", el("b", "Try: "), advice),
  );
}

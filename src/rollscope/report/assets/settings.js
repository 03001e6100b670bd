// The table of settings. Its rows are the `SettingRow`s of `settings.py`.

const MAX_SETTINGS_COLUMNS = 20;

function settingsSection(section) {
  const card = el(".card");
  const controls = [viewCheckbox("Show defaults too", "showsDefaults"), searchBox("Search settings", "settingsSearch")];
  section.append(heading("Settings", controls), card);
  return () => {
    const matches = matcher(VIEW.settingsSearch);
    const matchingRows = DATA.settings.filter((row) => matches(row.name));
    // A search finds a setting even at its default.
    const isSearching = matchingRows.length < DATA.settings.length;
    const rows = VIEW.showsDefaults || isSearching ? matchingRows : matchingRows.filter((row) => row.changed);
    redraw(
      card,
      settingsTable(rows, "Setting"),
      notesOnSettings().map((note) => el("p.soft", note)),
    );
    return RUNS.length > 0;
  };
}

function notesOnSettings() {
  const resumes = shownRuns().flatMap((run) =>
    run.resumes.map(({ iteration, changes }) => {
      const who = hasSeveralRuns() ? `${run.name} resumed` : "Resumed";
      return `${who} after iteration ${formatInteger(iteration)} with ${changes.join("; ")}.`;
    }),
  );
  const isCutShort = DATA.settings.length < DATA.settings_in_all;
  return [
    ...resumes,
    isCutShort && `config.toml has all ${formatInteger(DATA.settings_in_all)} settings.`,
    shownGroups().length > MAX_SETTINGS_COLUMNS &&
      `These are the first ${MAX_SETTINGS_COLUMNS}. Hide some to see others.`,
  ].filter(Boolean);
}

function settingsTable(rows, title) {
  const groups = shownGroups().slice(0, MAX_SETTINGS_COLUMNS);
  const valueTitles = hasSeveralRuns() ? groups.map(groupLabel) : ["Value"];
  return table(
    headerCells([title, ...valueTitles]),
    rows.map((row) => settingRow(row, groups)),
    "settings",
  );
}

function settingRow({ name, values, differs }, groups) {
  const valueOf = (run) => (differs ? values[RUNS.indexOf(run)] : values[0]) ?? NO_VALUE;
  const valueCells = groups.map((group) => el("td", [...new Set(group.runs.map(valueOf))].join(", ")));
  return el(differs ? "tr.differs" : "tr", el("td", breakableAfterDots(name)), valueCells);
}

function breakableAfterDots(name) {
  return name.split(/(?<=\.)/).map((part) => [part, el("wbr")]);
}

// The table of settings. Its rows are the `SettingRow`s of `settings.py`.

function showSettings() {
  const card = el(".card");
  const filters = { showsDefaults: false, matches: () => true };

  function filterBy(changes) {
    Object.assign(filters, changes);
    const matchingRows = DATA.settings.filter((row) => filters.matches(row.name));
    // A search finds a setting even at its default.
    const isSearching = matchingRows.length < DATA.settings.length;
    const rows = filters.showsDefaults || isSearching ? matchingRows : matchingRows.filter((row) => row.changed);
    const isCutShort = DATA.settings.length < DATA.settings_in_all;
    const note = isCutShort && el("p.soft", `config.toml has all ${formatInteger(DATA.settings_in_all)} settings.`);
    setChildren(card, settingsTable(rows, "Setting"), note);
  }

  filterBy({});
  const controls = [
    checkbox("Show defaults too", (showsDefaults) => filterBy({ showsDefaults })),
    searchBox("Search settings", (matches) => filterBy({ matches })),
  ];
  fillSection("settings", heading("Settings", controls), card);
}

function settingsTable(rows, title) {
  const valueTitles = HAS_SEVERAL_RUNS ? RUNS.map(runLabel) : ["Value"];
  return table(headerCells([title, ...valueTitles]), rows.map(settingRow), "settings");
}

function settingRow({ name, values, differs }) {
  const valueCells = values.map((value) => el("td", value ?? NO_VALUE));
  return el(differs ? "tr.differs" : "tr", el("td", breakableAfterDots(name)), valueCells);
}

function breakableAfterDots(name) {
  return name.split(/(?<=\.)/).map((part) => [part, el("wbr")]);
}

// Saving a chart as a picture or as a table.

const PNG_SIZE = { width: 1000, height: 560, scale: 2 };
const CSV_COLUMNS = ["line", "iteration", "env_steps", "value", "low", "high", "std", "count"];

function download(title, extension, url) {
  const name = title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "") || "chart";
  el("a", { href: url, download: `${name.slice(0, 80)}.${extension}` }).click();
}

/** The picture has a title, a legend and a background of its own, since it leaves the page. */
async function downloadPng(title, plot) {
  const { data, layout } = plot.figure();
  const background = themeColour("card");
  Object.assign(layout, {
    title: { text: escapeForPlotly(title), font: { color: themeColour("text"), size: 16 } },
    showlegend: true,
    margin: { l: 60, r: 20, t: 50, b: 50 },
    paper_bgcolor: background,
    plot_bgcolor: background,
  });
  download(title, "png", await Plotly.toImage({ data, layout }, { format: "png", ...PNG_SIZE }));
}

function downloadCsv(title, rows) {
  const text = rows.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("");
  // With the byte order mark, a spreadsheet reads it as UTF-8.
  download(title, "csv", URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" })));
}

/** Return the points of some series, before any smoothing. */
function csvRowsOf(seriesList) {
  const rows = seriesList.flatMap((series) =>
    series.mean.map((mean, index) => {
      const hasSpread = ["spread", "seeds", "interval"].includes(series.kind);
      const spread = ["low", "high", "std", "size"].map((field) => (hasSpread ? series[field][index] : null));
      return [series.label, series.iteration[index], series.env_steps[index], mean, ...spread];
    }),
  );
  return [CSV_COLUMNS, ...rows];
}

function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  // The apostrophe makes a spreadsheet show the text, and not run it.
  const text = /^([\t\r]|\s*[=+\-@])/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

// One player for all videos and images, with a menu of series and a slider over each series' iterations.

const blobUrls = elementCache();
// Plays an item, given its run's id and its link.
let watchMedia = null;

/** Return the series of the runs that are shown. A series is the items of one run that share a key. */
function allMediaSeries() {
  return shownRuns().flatMap((run) =>
    [...groupBy(run.media, (item) => item.key)].map(([key, items]) => {
      return { id: `${run.id} ${key}`, name: hasSeveralRuns() ? `${run.name}: ${key}` : key, items };
    }),
  );
}

class MediaPlayer {
  constructor() {
    this.seriesId = null;
    this.items = [];
    // The link of the item that was chosen, or null to follow the latest.
    this.chosenLink = null;
    this.shownLink = null;
    this.title = el("h3.grow");
    this.screen = el(".screen");
    this.caption = el(".soft");
    this.warning = el("p.soft");
    this.slider = el("input", { type: "range", min: 0, ariaLabel: "Iteration" });
    this.slider.oninput = () => this.choose(this.slider.valueAsNumber);
    this.earlierButton = el("button", { ariaLabel: "Earlier", onclick: () => this.step(-1) }, "‹");
    this.laterButton = el("button", { ariaLabel: "Later", onclick: () => this.step(1) }, "›");
    this.menu = select("Series", [], (seriesId) => this.change({ seriesId, chosenLink: null }));
    const controls = el(".row", this.earlierButton, this.slider, this.laterButton);
    this.card = el(".card", el(".row", this.title, this.menu), this.caption, this.screen, controls, this.warning);
    watchMedia = (runId, item) => this.watch(runId, item);
  }

  /** Catch up with the data, and say whether there is anything to show. */
  update(autoplay = this.isPlaying()) {
    const allSeries = allMediaSeries();
    const series = allSeries.find(({ id }) => id === this.seriesId) ?? allSeries[0];
    if (!series) return false;
    this.seriesId = series.id;
    this.items = series.items;
    redraw(this.menu, optionElements(allSeries.map(({ id, name }) => [id, name])));
    if (this.menu.value !== series.id) this.menu.value = series.id;
    this.menu.hidden = allSeries.length < 2;
    redraw(this.title, allSeries.some(({ items }) => items.some(isVideo)) ? "Videos" : "Images");
    redraw(this.warning, noteOnLinkedMedia());

    const chosen = this.items.findIndex((item) => item.link === this.chosenLink);
    this.show(chosen < 0 ? this.items.length - 1 : chosen, autoplay);
    return true;
  }

  /** Scroll to the player, and play an item of any series. */
  watch(runId, item) {
    Object.assign(this, { seriesId: `${runId} ${item.key}`, chosenLink: item.link, shownLink: null });
    this.update(true);
    this.card.scrollIntoView({ block: "center" });
  }

  change(choices) {
    Object.assign(this, choices);
    this.update();
  }

  choose(index) {
    this.change({ chosenLink: index < this.items.length - 1 ? this.items[index].link : null });
  }

  step(by) {
    this.choose(this.slider.valueAsNumber + by);
  }

  show(index, autoplay) {
    const item = this.items[index];
    const lastIndex = this.items.length - 1;
    Object.assign(this.slider, { max: lastIndex, value: index, disabled: lastIndex === 0 });
    this.earlierButton.disabled = index === 0;
    this.laterButton.disabled = index === lastIndex;
    if (item.link === this.shownLink) return;
    const isFirst = this.caption.textContent === "";
    this.shownLink = item.link;
    this.caption.textContent = mediaCaption(item);
    arrange(this.screen, mediaElement(item, isFirst ? !matchMedia("(prefers-reduced-motion)").matches : autoplay));
  }

  isPlaying() {
    const video = this.screen.querySelector("video");
    return video !== null && !video.paused;
  }
}

function noteOnLinkedMedia() {
  const linkedCount = RUNS.flatMap((run) => run.media).filter((item) => item.number === null).length;
  if (linkedCount === 0) return "";
  return (
    `This page only links to ${formatInteger(linkedCount)} of its videos and images, so a copy sent alone lacks ` +
    "them. To include them, write it with a higher --embed-mb."
  );
}

function isVideo(item) {
  return item.type.startsWith("video/");
}

function mediaElement(item, autoplay) {
  const element = isVideo(item)
    ? el("video", { controls: true, loop: true, muted: true, playsInline: true, preload: "auto", autoplay })
    : el("img", { alt: item.key });
  const problem =
    item.number === null
      ? "is not inside this page, and cannot be opened from here"
      : "cannot be shown by this browser";
  element.onerror = () => element.replaceWith(el("p", `${item.name} ${problem}.`));
  element.src = mediaUrl(item);
  return element;
}

/** Return the URL of an item's bytes if they are inside the page, and otherwise the link to its file. */
function mediaUrl(item) {
  const base64Element = document.getElementById(`media-${item.number}`);
  if (!base64Element) return item.link;
  const bytes = () => new Blob([decodeBase64(base64Element.textContent)], { type: item.type });
  return blobUrls(item.number, () => URL.createObjectURL(bytes()));
}

function decodeBase64(base64) {
  const characters = atob(base64);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < characters.length; index++) {
    bytes[index] = characters.charCodeAt(index);
  }
  return bytes;
}

function mediaCaption(item) {
  const parts = [];
  if (item.iteration != null) parts.push(`iteration ${formatInteger(item.iteration)}`);
  if (item.env_steps != null) parts.push(`${formatInteger(item.env_steps)} env steps`);
  if (item.episode) {
    parts.push(item.episode);
  } else if (item.env_steps == null) {
    // No log describes the file, so its name must do.
    parts.push(item.name);
  }
  return parts.join(" · ");
}

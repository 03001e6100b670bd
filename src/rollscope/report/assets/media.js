// One player for all videos and images, with a menu of series and a slider over each series' iterations.

// A series is the items of one run that share a key.
const MEDIA_SERIES = RUNS.flatMap(mediaSeriesOf);

function mediaSeriesOf(run) {
  const itemsByKey = groupBy(run.media, (item) => item.key);
  return [...itemsByKey].map(([key, items]) => ({ name: HAS_SEVERAL_RUNS ? `${run.name}: ${key}` : key, items }));
}

class MediaPlayer {
  constructor() {
    this.series = MEDIA_SERIES[0];
    this.screen = el(".screen");
    this.caption = el(".soft");
    this.slider = el("input", { type: "range", min: 0, ariaLabel: "Iteration" });
    this.slider.oninput = () => this.show(this.slider.valueAsNumber);
    this.earlierButton = el("button", { ariaLabel: "Earlier", onclick: () => this.step(-1) }, "‹");
    this.laterButton = el("button", { ariaLabel: "Later", onclick: () => this.step(1) }, "›");

    const options = MEDIA_SERIES.map((series, index) => [index, series.name]);
    this.menu = select("Series", options, (index) => this.showLastOf(MEDIA_SERIES[index]));
    this.menu.hidden = MEDIA_SERIES.length < 2;

    const hasVideos = RUNS.some((run) => run.media.some(isVideo));
    this.card = el(
      ".card",
      el(".row", el("h3.grow", hasVideos ? "Videos" : "Images"), this.menu),
      this.caption,
      this.screen,
      el(".row", this.earlierButton, this.slider, this.laterButton),
    );
    const autoplay = !matchMedia("(prefers-reduced-motion)").matches;
    this.showLastOf(this.series, autoplay);
  }

  /** Scroll to the player, and play an item of any series. */
  watch(item) {
    const seriesIndex = MEDIA_SERIES.findIndex((series) => series.items.includes(item));
    this.menu.value = seriesIndex;
    this.series = MEDIA_SERIES[seriesIndex];
    this.show(this.series.items.indexOf(item), true);
    this.card.scrollIntoView({ block: "center" });
  }

  showLastOf(series, autoplay = this.isPlaying()) {
    this.series = series;
    this.show(series.items.length - 1, autoplay);
  }

  step(by) {
    this.show(this.slider.valueAsNumber + by);
  }

  /** Show an item of the current series. Unless told otherwise, it plays if the one before it was playing. */
  show(index, autoplay = this.isPlaying()) {
    const items = this.series.items;
    const lastIndex = items.length - 1;
    this.slider.max = lastIndex;
    this.slider.value = index;
    this.slider.disabled = items.length < 2;
    this.earlierButton.disabled = index === 0;
    this.laterButton.disabled = index === lastIndex;
    this.caption.textContent = mediaCaption(items[index]);
    setChildren(this.screen, mediaElement(items[index], autoplay));
  }

  isPlaying() {
    const video = this.screen.querySelector("video");
    return video !== null && !video.paused;
  }
}

function isVideo(item) {
  return item.type.startsWith("video/");
}

function mediaElement(item, autoplay) {
  const element = isVideo(item)
    ? el("video", { controls: true, loop: true, muted: true, playsInline: true, preload: "auto", autoplay })
    : el("img", { alt: item.key });
  const problem = item.number == null ? "is linked, and cannot be opened from here" : "cannot be shown by this browser";
  element.onerror = () => element.replaceWith(el("p", `${unescape(item.link)} ${problem}.`));
  element.src = mediaUrl(item);
  return element;
}

/** Return the URL of an item's bytes if they are inside the page, and otherwise the link to its file. */
function mediaUrl(item) {
  const base64Element = document.getElementById(`media-${item.number}`);
  if (!base64Element) return item.link;
  item.blobUrl ??= URL.createObjectURL(new Blob([decodeBase64(base64Element.textContent)], { type: item.type }));
  return item.blobUrl;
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
    parts.push(unescape(item.link.split("/").pop()));
  }
  return parts.join(" · ");
}

// One player for all videos and images, with a slider over iterations.

const REELS = RUNS.flatMap((run) => [...groupBy(run.media, (clip) => clip.key)].map(([key, clips]) => ({ run, key, clips })));
// Set by `mediaCard`: shows a clip, and plays it.
let watch = null;

function sourceOf(clip) {
  const holder = document.getElementById(`media-${clip.number}`);
  if (!holder) return clip.link;
  if (!clip.url) {
    const text = atob(holder.textContent);
    const bytes = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
    clip.url = URL.createObjectURL(new Blob([bytes], { type: clip.type }));
  }
  return clip.url;
}

function picture(clip, autoplay) {
  const element = clip.type.startsWith("video/")
    ? el("video", { controls: true, loop: true, muted: true, playsInline: true, preload: "auto", autoplay })
    : el("img", { alt: clip.key });
  const why = clip.number == null ? "is linked, and cannot be opened from here" : "cannot be shown by this browser";
  element.onerror = () => element.replaceWith(el("p", `${unescape(clip.link)} ${why}.`));
  element.src = sourceOf(clip);
  return element;
}

function captionOf({ iteration, env_steps, episode, link }) {
  const parts = [iteration != null && `iteration ${whole(iteration)}`, env_steps != null && `${whole(env_steps)} env steps`];
  return [...parts, episode ?? (env_steps == null && unescape(link.split("/").pop()))].filter(Boolean).join(" · ");
}

function mediaCard() {
  if (!REELS.length) return null;
  let reel = REELS[0];
  const [screen, caption] = [el(".screen"), el(".soft")];
  const slider = el("input", { type: "range", min: 0, ariaLabel: "Iteration", oninput: () => show(slider.valueAsNumber) });
  const stepper = (by, label, text) => el("button", { ariaLabel: label, onclick: () => show(slider.valueAsNumber + by) }, text);
  const [earlier, later] = [stepper(-1, "Earlier", "‹"), stepper(1, "Later", "›")];
  const names = REELS.map(({ run, key }, place) => [place, SEVERAL ? `${run.name}: ${key}` : key]);
  const chooser = select("Series", names, (place) => {
    reel = REELS[place];
    show(reel.clips.length - 1);
  });
  chooser.hidden = REELS.length < 2;

  function show(place, play = screen.firstChild?.paused === false) {
    Object.assign(slider, { max: reel.clips.length - 1, value: place, disabled: reel.clips.length < 2 });
    [earlier.disabled, later.disabled] = [place === 0, place === reel.clips.length - 1];
    caption.textContent = captionOf(reel.clips[place]);
    fill(screen, picture(reel.clips[place], play));
  }

  const title = RUNS.some((run) => run.media.some((clip) => clip.type.startsWith("video/"))) ? "Videos" : "Images";
  const card = el(".card", el(".row", el("h3.grow", title), chooser), caption, screen, el(".row", earlier, slider, later));
  watch = (clip) => {
    chooser.value = REELS.findIndex(({ clips }) => clips.includes(clip));
    reel = REELS[chooser.value];
    show(reel.clips.indexOf(clip), true);
    card.scrollIntoView({ block: "center" });
  };
  show(reel.clips.length - 1, !matchMedia("(prefers-reduced-motion)").matches);
  return card;
}


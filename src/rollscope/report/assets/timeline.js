// The inspector's timeline: the return so far, the reward and the value over the steps, with a cursor to drag.

// A line has at most about this many corners, however long the episode.
const MAX_CORNERS = 3000;

class Timeline {
  /** `onStep(step, life)` is called when the reader picks a step, with a life if that was picked too. */
  constructor(onStep) {
    this.onStep = onStep;
    this.lastStep = 1;
    this.names = el(".lane-names");
    this.lanes = el("div");
    this.marks = el("div");
    this.cursor = el(".cursor");
    this.track = el(".track", this.lanes, this.marks, this.cursor);
    this.track.onpointerdown = (event) => {
      if (event.target.closest("button")) return;
      this.track.setPointerCapture(event.pointerId);
      this.pick(event);
    };
    this.track.onpointermove = (event) => {
      if (this.track.hasPointerCapture(event.pointerId)) this.pick(event);
    };
    this.element = el(".timeline", this.names, this.track);
  }

  pick(event) {
    const { left, width } = this.track.getBoundingClientRect();
    this.onStep(Math.round(clamp((event.clientX - left) / width, 0, 1) * this.lastStep));
  }

  /** Draw some courses. The value is that of one life in each, and the drops are those of the first course. */
  draw(courses, lives, drops) {
    this.lastStep = Math.max(...courses.map((course) => course.length));
    const ofCourses = (valuesOf) => courses.map(valuesOf).map((values) => ({ steps: [...values.keys()], values }));
    const ofLives = (field) => lives.map((life) => ({ steps: life?.steps ?? [], values: life?.[field] ?? [] }));
    const isGame = courses[0].sumsToZero();
    const own = courses[0].is_multi_agent ? "agent's " : "";
    const lanes = [
      isGame
        ? { name: "agent's return", lines: ofLives("returns") }
        : { name: "return so far", lines: ofCourses((course) => course.returns) },
      isGame
        ? { name: "agent's reward", lines: ofLives("rewards") }
        : { name: "reward", lines: ofCourses((course) => course.rewards.slice(0, -1)) },
      { name: `${own}value`, lines: ofLives("values") },
    ];
    if (!courses.some((course) => course.lives.some((life) => life.values[0] !== null))) lanes.pop();
    for (const lane of lanes)
      lane.range = extent(lane.lines.flatMap((line) => extent(line.values)).filter(Number.isFinite));
    this.names.replaceChildren(...lanes.map(laneName));
    this.lanes.replaceChildren(...lanes.map((lane) => this.lane(lane)));
    const branches = courses.filter((course) => course.branch_step !== undefined);
    this.marks.replaceChildren(
      ...branches.map((course) => el(".branch", { style: this.leftOf(course.branch_step) })),
      ...drops.map((drop) => this.dropMark(drop, courses[0].is_multi_agent)),
    );
  }

  leftOf(step) {
    return `left: ${(100 * step) / this.lastStep}%`;
  }

  moveCursor(step) {
    this.cursor.style = this.leftOf(step);
  }

  lane({ lines, range: [lowest, highest] }) {
    const picture = svgElement("svg", { viewBox: `0 -0.1 ${this.lastStep} 1.2`, preserveAspectRatio: "none" });
    const topOf = (value) => (highest > lowest ? (highest - value) / (highest - lowest) : 0.5);
    // The first course is drawn last, so that it shows where the two are alike.
    for (const [place, line] of [...lines.entries()].reverse()) {
      const points = cornersOf(line).map(([step, value]) => `${step},${topOf(value).toFixed(3)}`);
      picture.append(svgElement("polyline", { points: points.join(" "), class: `course-${place}` }));
    }
    return el(".lane", picture);
  }

  dropMark({ life, step, size }, namesAgent) {
    const label = `${namesAgent ? `${life.agent}: the` : "The"} value drops by ${formatNumber(size)} after step ${step}`;
    const properties = { title: label, ariaLabel: label, style: this.leftOf(step) };
    return el("button.drop", properties, { onclick: () => this.onStep(step, life) }, "▼");
  }
}

function laneName({ name, range: [lowest, highest] }) {
  const range = lowest < highest ? formatRange(lowest, highest) : Number.isFinite(lowest) && formatNumber(lowest);
  return el("div", name, el(".soft", range));
}

/** Return a line's `[step, value]` corners. Of a long line, each stretch keeps its lowest and its highest. */
function cornersOf({ steps, values }) {
  const corners = values.map((value, index) => [steps[index], value]).filter(([, value]) => value !== null);
  const stretch = Math.ceil((2 * corners.length) / MAX_CORNERS);
  if (stretch <= 2) return corners;
  const kept = [];
  for (let start = 0; start < corners.length; start += stretch) {
    const byValue = corners.slice(start, start + stretch).sort((first, second) => first[1] - second[1]);
    kept.push(...[byValue[0], byValue.at(-1)].sort((first, second) => first[0] - second[0]));
  }
  return kept;
}

function svgElement(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

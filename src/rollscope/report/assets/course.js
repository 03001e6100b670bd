// One way that an episode went, as `inspector/course.py` writes it, and what can be worked out from that.

const MAX_AGENTS_IN_OUTCOME = 4;
const MAX_VALUE_DROPS = 5;
// Of drops this near to each other in one life, only the largest is marked.
const SAME_DROP_STEPS = 3;

class Course {
  /** A course that branches off from the real one has no details of its own before that. It takes those from `trunk`. */
  constructor(data, label, trunk = null) {
    Object.assign(this, data, { label, trunk });
    this.rewards = new Array(this.length + 1).fill(0);
    for (const life of this.lives) {
      life.returns = runningSums(life.rewards);
      life.rewards.forEach((reward, row) => (this.rewards[life.steps[row]] += reward));
    }
    // Each counts the reward of its own step's actions.
    this.returns = runningSums(this.rewards);
  }

  /** Return the lives that are in the episode at a step. */
  livesAt(step) {
    return this.lives.filter((life) => life.steps[0] <= step && step <= life.steps.at(-1));
  }

  /** Return a life's latest row at a step. In a game of turns, that may be from an earlier one. */
  rowAt(life, step) {
    return countUpTo(life.steps, step) - 1;
  }

  actsAt(life, step) {
    const row = this.rowAt(life, step);
    return life.steps[row] === step && row < life.rewards.length;
  }

  detailsOf(life, row) {
    const isBeforeBranch = this.trunk !== null && life.steps[row] < this.first_step;
    const source = isBeforeBranch ? this.trunk.lives.find(({ number }) => number === life.number) : life;
    return source?.details[row] ?? null;
  }

  frameAt(step) {
    return this.frames[step] ?? (step < this.first_step ? this.trunk?.frameAt(step) : null) ?? null;
  }

  hasDetailsAt(step) {
    return step < this.first_step ? Boolean(this.trunk?.hasDetailsAt(step)) : step <= this.last_step;
  }

  /** Return the steps after whose action the value falls most, each with its `life` and `size`, in order of time. */
  valueDrops() {
    const drops = this.lives.flatMap((life) =>
      life.values.slice(1).flatMap((next, row) => {
        const size = next === null || life.values[row] === null ? 0 : life.values[row] - next;
        return size > 0 ? [{ life, row, step: life.steps[row], size }] : [];
      }),
    );
    const largest = [];
    for (const drop of drops.sort((first, second) => second.size - first.size)) {
      const isKnown = largest.some(
        ({ life, row }) => life === drop.life && Math.abs(row - drop.row) <= SAME_DROP_STEPS,
      );
      if (!isKnown) largest.push(drop);
      if (largest.length === MAX_VALUE_DROPS) break;
    }
    return largest.sort((first, second) => first.step - second.step);
  }

  /** In a game, one agent's gain is another's loss, and the sum says nothing. */
  sumsToZero() {
    return this.is_multi_agent && this.lives.length > 1 && Math.abs(this.return) < 1e-9;
  }

  outcome() {
    if (this.sumsToZero() && this.lives.length <= MAX_AGENTS_IN_OUTCOME) {
      const returns = this.lives.map((life) => `${life.agent} ${formatSigned(life.returns.at(-1) ?? 0)}`);
      return `${returns.join(", ")} in ${formatCount(this.length, "step")}`;
    }
    return `return ${formatNumber(this.return)} in ${formatCount(this.length, "step")}`;
  }
}

function runningSums(values) {
  let sum = 0;
  return values.map((value) => (sum += value));
}

/** Return each entry of a life's action with its `legal` flags, if it is a choice and the env gave a mask. */
function entriesWithMasks(course, life, details) {
  let maskStart = 0;
  return (course.action_spaces[life.action_space] ?? []).map((entry) => {
    const count = entry.is_choice ? entry.high - entry.low + 1 : 0;
    maskStart += count;
    return { ...entry, count, legal: details.legal?.slice(maskStart - count, maskStart) };
  });
}

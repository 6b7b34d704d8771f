// The part of an axis that is in view, in positions. All panels of a sheet share it.

const DEEPEST = 2 ** -44; // of the whole length: below this, doubles would jitter
const MARGIN = 0.15; // of what is brought into view, on each side of it
const LEAST_SEEN = 0.004; // of the view

export class Range {
  constructor(length) {
    this.length = length;
    this.least = Math.min(length, Math.max(2, length * DEEPEST));
    this.reset();
  }

  get to() {
    return this.from + this.span;
  }

  get whole() {
    return this.span === this.length;
  }

  reset() {
    this.show(0, this.length);
  }

  show(from, span) {
    this.span = Math.min(Math.max(span, this.least), this.length);
    this.from = Math.min(Math.max(from, 0), this.length - this.span);
  }

  /** Magnifies, keeping still what lies at `share` of the view. */
  zoom(factor, share = 0.5) {
    const span = Math.min(Math.max(this.span / factor, this.least), this.length);
    this.show(this.from + (this.span - span) * share, span);
  }

  /** Magnifies, and centres on a position. */
  zoomOn(factor, position) {
    this.zoom(factor);
    this.show(position - this.span / 2, this.span);
  }

  pan(share) {
    this.show(this.from + this.span * share, this.span);
  }

  /** Centres on [from, to), which then takes `share` of the view. */
  frame(from, to, share) {
    const span = Math.max((to - from) / share, this.least);
    this.show((from + to - span) / 2, span);
  }

  /** Moves as little as it takes to show all of [from, to), with some of what is around it. */
  include(from, to) {
    const margin = (to - from) * MARGIN;
    if (to - from + 2 * margin > this.span) this.frame(from, to, 1 / (1 + 2 * MARGIN));
    else if (to <= this.from || from >= this.to) this.show((from + to - this.span) / 2, this.span);
    else if (from < this.from) this.show(from - margin, this.span);
    else if (to > this.to) this.show(to + margin - this.span, this.span);
  }

  /** Like `include`, but also magnifies [from, to) if it is too small to see. */
  reveal(from, to) {
    if (to - from < this.span * LEAST_SEEN) this.frame(from, to, 4 * LEAST_SEEN);
    else this.include(from, to);
  }
}

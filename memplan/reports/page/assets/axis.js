// Exact steps and addresses (BigInts) against positions (doubles), as in axes.py:
// the stretches between the knots are kept and folded in turn.

export class Axis {
  constructor({ values, positions }) {
    this.values = values.map(BigInt);
    this.positions = positions;
    this.start = this.values[0];
    this.stop = this.values.at(-1);
    this.length = positions.at(-1);
    this.slopes = positions.slice(1).map((end, i) => {
      return i % 2 ? (end - positions[i]) / Number(this.values[i + 1] - this.values[i]) : 1;
    });
    this.folds = [];
    for (let i = 1; i < positions.length - 1; i += 2) this.folds.push(positions.slice(i, i + 2));
  }

  position(value) {
    let i = this.slopes.length - 1;
    while (i && value < this.values[i]) i--;
    return this.positions[i] + Number(value - this.values[i]) * this.slopes[i];
  }

  /** The middle of a step. */
  middle(value) {
    return (this.position(value) + this.position(value + 1n)) / 2;
  }

  valueAt(position) {
    let i = this.slopes.length - 1;
    while (i && position < this.positions[i]) i--;
    const beyond = Math.floor((position - this.positions[i]) / this.slopes[i]);
    return this.clamp(this.values[i] + BigInt(beyond));
  }

  clamp(value) {
    return value < this.start ? this.start : value < this.stop ? value : this.stop - 1n;
  }

  /** The multiples of `stride` between two positions, outside the folds. */
  *ticks(from, to, stride) {
    const [lowest, highest] = [this.valueAt(from), this.valueAt(to) + 1n];
    for (let i = 0; i < this.values.length; i += 2) {
      const start = this.values[i] > lowest ? this.values[i] : lowest;
      const stop = this.values[i + 1] < highest ? this.values[i + 1] : highest;
      for (let v = ((start + stride - 1n) / stride) * stride; v <= stop; v += stride) yield v;
    }
  }
}

export function binaryStride(least) {
  return 1n << BigInt(Math.max(Math.ceil(Math.log2(least)), 0));
}

export function decimalStride(least) {
  const power = 10n ** BigInt(Math.max(Math.floor(Math.log10(least)), 0));
  return [1n, 2n, 5n].map((m) => m * power).find((stride) => stride >= least) ?? 10n * power;
}

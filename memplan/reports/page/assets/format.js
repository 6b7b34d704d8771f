// Figures in words, as the text report has them. Exact values are BigInts.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const grouping = new Intl.NumberFormat("en-US");
const [tenths, hundredths] = [1, 2].map((digits) => {
  const fixed = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return new Intl.NumberFormat("en-US", { ...fixed, roundingMode: "halfEven", useGrouping: false });
});

export const grouped = (value) => grouping.format(value);
export const counted = (count, noun) =>
  `${grouped(count)} ${noun}${Number(count) === 1 ? "" : "s"}`;
export const stepSpan = (first, last) => (first === last ? `${first}` : `${first}-${last}`);
export const stepRange = (first, last) =>
  `step${first === last ? "" : "s"} ${stepSpan(first, last)}`;

/** `a`, `a and b`, or `a, b and c`. */
export const listed = (words) =>
  [words.slice(0, -1).join(", "), words.at(-1)].filter(Boolean).join(" and ");

const powerOf = (bytes) => Math.min(Math.floor((bytes.toString(2).length - 1) / 10), 6);

export function formatBytes(bytes) {
  const power = powerOf(bytes);
  const unit = 1n << BigInt(10 * power);
  if (bytes % unit === 0n) return `${bytes / unit} ${UNITS[power]}`;
  const value = Number(bytes) / Number(unit);
  return `${(value >= 100 ? tenths : hundredths).format(value)} ${UNITS[power]}`;
}

export function formatExact(bytes) {
  return bytes < 1024n ? `${bytes} B` : `${formatBytes(bytes)} (${grouped(bytes)} B)`;
}

/** A multiple of `stride`, unrounded, in the largest unit that needs at most two decimals. */
export function formatTick(bytes, stride) {
  if (bytes % (1n << BigInt(10 * powerOf(bytes))) === 0n) return formatBytes(bytes);
  const power = Math.min(powerOf(bytes), powerOf(stride * 4n));
  const unit = 1n << BigInt(10 * power);
  const decimals = ["", ".25", ".5", ".75"][Number(((bytes % unit) * 4n) / unit)];
  return `${grouped(bytes / unit)}${decimals} ${UNITS[power]}`;
}

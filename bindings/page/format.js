// Figures as memlab's commands print them.

const SIZE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TIME_UNITS = ["ns", "µs", "ms", "s"];
const WITH_COMMAS = new Intl.NumberFormat("en-US");

/**
 * @param {number} value
 * @param {number} step
 * @param {string[]} units
 */
function scaled(value, step, units) {
  let power = 0;
  while (power + 1 < units.length && Math.abs(value) / step ** power >= step - 0.005) power++;
  const digits = power === 0 ? String(Math.round(value)) : (value / step ** power).toFixed(2);
  return `${digits} ${units[power]}`;
}

/** @param {number} bytes */
export const size = (bytes) => scaled(bytes, 1024, SIZE_UNITS);

/** @param {number} nanoseconds */
export const duration = (nanoseconds) => scaled(nanoseconds, 1000, TIME_UNITS);

/** @param {number} value */
export const whole = (value) => WITH_COMMAS.format(value);

/** @param {number} address */
export const hex = (address) => `0x${address.toString(16)}`;

/**
 * @param {number} part
 * @param {number} total
 */
export const share = (part, total) => `${((100 * part) / Math.max(total, 1)).toFixed(1)}%`;

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun, plural = `${noun}s`) =>
  `${whole(amount)} ${amount === 1 ? noun : plural}`;

/**
 * Round ticks for an axis of bytes, which are round in the unit that they are shown in.
 * @param {number[]} domain
 * @param {number} wanted
 * @returns {{ values: number[], label: (bytes: number) => string }}
 */
export function sizeTicks([low, high], wanted) {
  const power = Math.max(0, Math.floor(Math.log2(Math.max(high, 1) / 2) / 10));
  const unit = 1024 ** power;
  return {
    values: d3.ticks(low / unit, high / unit, wanted).map((/** @type {number} */ n) => n * unit),
    label: (bytes) => `${d3.format(",.6~r")(bytes / unit)} ${SIZE_UNITS[power]}`,
  };
}

/**
 * A figure in the unit that its name tells.
 * @param {string} name
 * @param {Cell} value
 */
export function figure(name, value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return value ?? "";
  if (/(^|_)bytes(_|$)/.test(name)) return size(value);
  if (name.endsWith("_ns")) return duration(value);
  return Number.isInteger(value) ? whole(value) : value.toPrecision(4);
}

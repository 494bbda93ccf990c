// Sizes, counts and times, written as the text of the commands writes them.

const oneDecimal = new Intl.NumberFormat("en-US", {
  minimumFractionDigits: 1,
  maximumFractionDigits: 1,
  roundingMode: "halfEven",
  useGrouping: false,
});
const grouped = new Intl.NumberFormat("en-US");
const SIZE_UNITS = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/** @param {number} bytes @returns {string} */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  let [value, unit] = [bytes / 1024, 0];
  for (; value >= 1023.95 && unit < SIZE_UNITS.length - 1; unit++) value /= 1024;
  return `${oneDecimal.format(value)} ${SIZE_UNITS[unit]}`;
}

/** @param {number} number @returns {string} */
export const count = number => grouped.format(number);

/** @param {number} number @param {string} noun @returns {string} */
export const counted = (number, noun) =>
  `${count(number)} ${number === 1 ? noun : noun.replace(/y$/, "ie") + "s"}`;

/** @param {number} part @param {number} whole @returns {string} */
export const percent = (part, whole) => `${oneDecimal.format(whole ? (100 * part) / whole : 0)}%`;

/** @param {number} value @param {(value: number) => string} unsigned @returns {string} */
export const change = (value, unsigned) => (value < 0 ? "-" : "+") + unsigned(Math.abs(value));

/** @param {number} nanoseconds @returns {string} */
export function time(nanoseconds) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(nanoseconds, 1)) / 3));
  const unit = nanoseconds ? ["ns", "µs", "ms", "s"][power] : "s";
  return `${grouped.format(nanoseconds / 1000 ** power)} ${unit}`;
}

/** @param {string} path @returns {string} */
export const baseName = path => path.slice(path.lastIndexOf("/") + 1);

/** @param {string} words @returns {string} */
export const capital = words => words.charAt(0).toUpperCase() + words.slice(1);

// Numbers and names as people read them.

/** @type {[string, number][]} */
const UNITS = [
  ["s", 1e9],
  ["ms", 1e6],
  ["µs", 1e3],
  ["ns", 1],
];

const unitOf = (ns) => UNITS.find(([, size]) => Math.abs(ns) >= size * 0.9995) ?? UNITS.at(-1);

function duration(ns) {
  const [unit, size] = unitOf(ns);
  const value = ns / size;
  return ns ? `${Math.abs(value) >= 100 ? Math.round(value) : +value.toPrecision(3)} ${unit}` : "0";
}

/** A time on the run's clock, with the digits that tell it from one `step` away. */
function instant(ns, step) {
  const [unit, size] = unitOf(Math.max(Math.abs(ns), step));
  const digits = clamp(Math.ceil(Math.log10(size / step) - 1e-9), 0, Math.round(Math.log10(size)));
  return ns ? `${(ns / size).toFixed(digits)} ${unit}` : "0";
}

const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const capitalise = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const shorten = (text, most) => (text.length > most ? text.slice(0, most - 1) + "…" : text);
const legible = (text) => text.replace(/[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu, "\ufffd");

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
}

const signed = (ns) => (ns > 0 ? "+" : "") + duration(ns);
const percent = (share) => `${Math.round(100 * share)}%`;

function sum(items, measure) {
  let total = 0;
  for (const item of items) total += measure(item);
  return total;
}

/** Whether a name is one that the program chose, and no Python frame or operator. */
const isLabel = (name) => !/\(\d+\): |::|^</.test(name);

const MIN_SHARED_LETTERS = 14;
/** For the first letters of the program's labels, how many letters all such labels share. */
let sharedLetters = null;

/** A label without the beginning that it shares with others, since that would fill its box. */
function distinctPart(name) {
  const isLong = (text) => text.length > 2 * MIN_SHARED_LETTERS && isLabel(text);
  if (!sharedLetters) {
    sharedLetters = new Map();
    for (const label of run.names[1].filter(isLong)) {
      const start = label.slice(0, MIN_SHARED_LETTERS);
      const { first, letters } = sharedLetters.get(start) ?? { first: label, letters: Infinity };
      let same = 0;
      while (same < label.length && label[same] === first[same]) same++;
      sharedLetters.set(start, {
        first,
        letters: label === first ? letters : Math.min(letters, same),
      });
    }
  }
  const letters = isLong(name) && sharedLetters.get(name.slice(0, MIN_SHARED_LETTERS))?.letters;
  if (!Number.isFinite(letters)) return name;
  // The word in which they differ stays, and so does the one before it.
  const kept = name.slice(0, letters).match(/[a-z0-9]*[^a-z0-9]*[a-z0-9]*$/i).index;
  return kept > 1 ? `…${name.slice(kept)}` : name;
}

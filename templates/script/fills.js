// The colours of events. A fill is known by its number, and lower numbers stack lower in a pixel.

const key = $("explorer") && JSON.parse($("explorer").dataset.key);
const fills = [];

function fillOf(colour, striped = false) {
  const known = fills.findIndex((fill) => fill.colour === colour && fill.striped === striped);
  if (known >= 0) return known;
  const [red, green, blue, alpha = 255] = colour.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  const pixel = (share) => new Int32Array(Uint8Array.of(red, green, blue, alpha * share).buffer)[0];
  const dark = 0.3 * red + 0.59 * green + 0.11 * blue < 104;
  const ink = striped || alpha < 255 ? null : dark ? "#fff" : "#111";
  return fills.push({ colour, striped, ink, solid: pixel(1), gaps: pixel(striped ? 0.25 : 1) }) - 1;
}

/** The fills of each kind of event. */
function makePaints() {
  const { colours, causes, host } = key;
  for (const colour of Object.values(colours)) [false, true].map((one) => fillOf(colour, one));
  const [running, calling, blocked] = host.map((colour) => fillOf(colour));
  const styles = ["work", "interconnect", "memory", "interconnect"];
  return {
    running,
    calling,
    blocked,
    unexplained: fillOf(colours.unknown),
    unblamedWait: fillOf(colours.unknown, true),
    operation: styles.map((category) => fillOf(colours[category])),
    cpu: causes.map((cause) => fillOf(cause.host)),
    gpu: causes.map((cause) => fillOf(colours[cause.category])),
    wait: causes.map((cause) => fillOf(colours[cause.category], true)),
  };
}

const paints = key && makePaints();

function readTheme() {
  const style = getComputedStyle(document.body);
  const names = ["card", "ink", "muted", "line", "marked", "accent"];
  return Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
}

// Says what a rank was doing in some time, such as while other ranks waited for it.

const MAX_LISTED = 4;
const MIN_LISTED_SHARE = 0.1;

const line = (...children) => element("p", "", ...children);
const strong = (text) => element("b", "", text);
const code = (text) => element("code", "", text);

function button(text, action) {
  const made = element("button", "button", text);
  made.addEventListener("click", () => {
    action();
    changed();
    box.focus({ preventScroll: true });
  });
  return made;
}

function tableOf(head, body) {
  const row = (tag, { cells, className = "" }) =>
    element("tr", className, ...cells.map((text, n) => element(tag, n ? "" : "text wraps", text)));
  const parts = [element("thead", "", row("th", { cells: head }))];
  parts.push(element("tbody", "", ...body.map((one) => row("td", one))));
  return Object.assign(element("div", "scroll", element("table", "", ...parts)), { tabIndex: 0 });
}

/** The time of some lanes' events by name, largest first. */
function timesByName(lanes, from, to, naming) {
  const times = new Map();
  for (const event of lanes.flatMap((lane) => [...overlapping(lane, from, to)])) {
    const ns = (event.end - event.start) * (shareOf(event.lane, event.at) || 1);
    times.set(naming(event), (times.get(naming(event)) ?? 0) + ns);
  }
  return largestFirst([...times].map(([name, ns]) => ({ name, ns })));
}

/** An operator or a built-in function says little without the function that called it. */
function withCaller(node) {
  const isFrame = (one) => /\.py\(/.test(one.name);
  let caller = node.parent;
  while (caller && !isFrame(caller)) caller = caller.parent;
  return isFrame(node) || !caller ? node.name : `${node.name}, from ${caller.name}`;
}

/** The host's code in a GPU's gaps, at the finest level at which some of it is notable. */
function hostCodeDuring(process, gaps) {
  const root = newNode("All");
  for (const { start, end } of gaps) addToTree(root, process, start, end);
  const found = innermostOver(root, MIN_LISTED_SHARE * root.ns);
  return largestFirst(found).map((node) => ({ name: withCaller(node), ns: node.ns }));
}

/** A cause's label as part of a sentence, in which a second colon would be hard to read. */
const asPhrase = (label) =>
  label[0].toLowerCase() + label.slice(1).replace(": ", ", which was in ");

/** Lines on where a rank's time went, and on the host's code or the kernels behind most of it. */
function ranLines(process, from, to) {
  const causes = laneOf(process, "gpu") ?? laneOf(process, "cpu");
  if (!causes || to <= from) return [];
  const notable = timesByName([causes], from, to, nameOf)
    .filter(({ ns }) => ns >= MIN_LISTED_SHARE * (to - from))
    .slice(0, 3)
    .map(({ name, ns }) => `${percent(ns / (to - from))} ${asPhrase(name)}`);
  const gaps = causes.kind === "gpu" ? hostGaps(process, from, to) : [{ start: from, end: to }];
  const streams = process.lanes.filter((lane) => lane.kind === "stream");
  const kernels = timesByName(streams, from, to, shortNameOf);
  const isHost = sum(gaps, ({ start, end }) => end - start) >= sum(kernels, ({ ns }) => ns) / 2;
  const items = (isHost ? hostCodeDuring(process, gaps) : kernels)
    .slice(0, MAX_LISTED)
    .map(({ name, ns }) => element("li", "name", `${duration(ns)} in ${name}`));
  const heading = isHost ? "While its GPU waited, its host spent:" : "Its GPU spent:";
  return [
    line(
      notable.length && `Rank ${process.rank}'s time: ${notable.join("; ")}. `,
      items.length && heading,
    ),
    items.length && element("ol", "", ...items),
  ].filter(Boolean);
}

/** Marks the time, and opens the rank's stacks on it. */
function showRan(process, from, to) {
  Object.assign(view, { rank: process.rank, mark: [from, to] });
  setLevel(process, STACKS);
  showAround(from, to);
  scrollToRank();
}

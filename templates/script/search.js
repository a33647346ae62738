// Finds events by name, in every lane, shown or not.

/** Null, or each lane that has matches with their places. */
let matches = null;
let isMatch = (_lane, _at) => true;
/** The process whose lanes were opened to show a match, its level before, and all levels after. */
let opened = null;

/** So that "all-reduce" finds AllReduce and all_reduce. */
const bare = (text) => text.toLowerCase().replace(/[-_\s]/g, "");

/** A table may have cut a name with "…", or have put N for the number in a label. */
function matcher(text) {
  const parts = text.split(/…|(?<![a-zA-Z])N(?![a-zA-Z])/).map(bare);
  return (name) => {
    let from = 0;
    const whole = bare(name);
    return parts.every((part) => {
      const at = whole.indexOf(part, from);
      from = at + part.length;
      return at >= 0;
    });
  };
}

const countMatches = () => sum(matches ?? [], ({ places }) => places.length);

function search(text) {
  const [wanted, holds] = [bare(text), matcher(text)];
  const names = run.names.map((list) => list.map(holds));
  run.shortNames.forEach((name, number) => (names[0][number] ||= holds(name)));
  const causes = [0, 1].map((waiting) => key.causes.map((one) => holds(causeName(one, waiting))));
  isMatch = ({ ofCauses, process: { label, style } }, at) =>
    ofCauses ? causes[style[at]][label[at]] : names[label[at] & 1][label[at] >> 1];
  const found = (wanted ? run.processes.flatMap((process) => process.lanes) : []).map((lane) => {
    const places = [];
    for (let at = lane.first; at < lane.last; at++) if (isMatch(lane, at)) places.push(at);
    return { lane, places };
  });
  matches = wanted ? found.filter(({ places }) => places.length) : null;
  const count = countMatches();
  $("found").textContent =
    wanted && counted(count, "match") + (count ? "; Enter for the next" : "");
}

const inTimeOrder = (one, other) =>
  startOf(one) - startOf(other) ||
  one.lane.process.number - other.lane.process.number ||
  one.at - other.at;

/** Goes to the match after the choice, or before it if `by` is -1, and round at the ends. */
function stepMatch(by) {
  const isPast = (event) =>
    (choice ? by * inTimeOrder(event, choice) : by * (startOf(event) - view.from)) > 0;
  const nearest = (test) => {
    const firsts = (matches ?? []).map(({ lane, places }) => {
      const nth = (n) => ({ lane, at: places.at(by > 0 ? n : -1 - n) });
      return nth(bisect(0, places.length, (n) => test(nth(n))));
    });
    return firsts
      .filter(({ at }) => at !== undefined)
      .sort((one, other) => by * inTimeOrder(one, other))[0];
  };
  const next = nearest(isPast) ?? nearest(() => true);
  if (!next) return;
  if (opened && opened.levels === view.levels) setLevel(opened.process, opened.level);
  const { process } = next.lane;
  const level = view.levels[process.number];
  goTo(next);
  opened = { process, level, levels: view.levels };
  const earlier = ({ lane, places }) =>
    bisect(0, places.length, (n) => inTimeOrder({ lane, at: places[n] }, next) >= 0);
  const number = (sum(matches, earlier) + 1).toLocaleString("en");
  $("found").textContent = `${number} of ${counted(countMatches(), "match")}`;
  $("explorer").scrollIntoView({ block: "nearest" });
}

// Words about an event: briefly under the pointer, and in full once it is chosen.

const SHOWN_FRAMES = 6;

function headLines(event, letters) {
  const { lane, at } = event;
  const length = endOf(event) - startOf(event);
  const share = shareOf(lane, at);
  const bin = lane.kind === "core" ? "sample" : "thinned stretch";
  const facts = [
    `${lane.process.name}, ${lane.label}`,
    lane.kind === "gpu" &&
      `charged to ${key.categories[key.causes[lane.process.label[at]].category]}`,
    share ? `${Math.round(100 * share)}% of a ${bin} of ${duration(length)}` : duration(length),
    `at ${instant(startOf(event), Math.max(length / 100, run.tick))}`,
  ];
  const collective = collectiveOf(event);
  const parts = ["wait", "unexplained", "transfer"].filter((part) => collective?.[part]);
  return [
    line(strong(shorten(nameOf(event), letters))),
    line(facts.filter(Boolean).join(" · ")),
    parts.length &&
      line(capitalise(parts.map((part) => `${part} ${duration(collective[part])}`).join(", "))),
  ].filter(Boolean);
}

function showTip(event, x, y) {
  const tip = $("tip");
  tip.hidden = !event;
  if (!event) return;
  tip.replaceChildren(...headLines(event, 120));
  tip.style.left = `${Math.max(Math.min(x + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
  tip.style.top = `${y + 16 + tip.offsetHeight > innerHeight ? y - tip.offsetHeight - 10 : y + 16}px`;
}

function showDetails() {
  const columns =
    choice && ((choice.lane.kind === "steps" && stepDetails(choice)) || eventDetails());
  $("chosen").replaceChildren(...(columns || []));
}

function eventDetails() {
  const words = [...headLines(choice, 300), ...collectiveLines(), ...launchLines()];
  const beside = choice.members.length > 1 ? [...waitLines(), membersTable()] : stackLines();
  return [element("div", "", ...words), element("div", "", ...beside)];
}

/** What the late rank ran from the first rank's arrival until its own. */
function waitLines() {
  const late = lateMember();
  if (!late) return [];
  const { process } = late.lane;
  const [from, to] = [startOf(late) - longestWait().wait, startOf(late)];
  const show = button(`Show what rank ${process.rank} ran`, () => showRan(process, from, to));
  return [line(strong(`${process.name} during the wait`), show), ...ranLines(process, from, to)];
}

/** The member that waited longest knows whom the others waited for, and why. */
function longestWait() {
  const waits = choice.members.map(collectiveOf).filter((one) => one.wait);
  return waits.sort((one, other) => other.wait - one.wait)[0];
}

function lateMember() {
  const rank = longestWait()?.lateRank;
  return choice.members.find(({ lane }) => lane.process.rank === rank);
}

function collectiveLines() {
  const own = collectiveOf(choice);
  if (!own) return [];
  if (own.members < 2)
    return [line("No other rank's record matches it, so who was late is unknown.")];
  const [longest, late] = [longestWait(), lateMember()];
  const cause = key.causes[longest?.cause];
  const among = own.complete ? "" : ", of the ranks that recorded it";
  const verdict = longest
    ? line(
        strong(`Rank ${longest.lateRank} was late${among}. `),
        `Others waited up to ${duration(longest.wait)}${cause ? `; the leading cause is ${cause.text}` : ""}.`,
        !late && " It is not drawn here.",
      )
    : line(`No rank waited${among}.`);
  const absent = own.members - choice.members.length;
  return [
    verdict,
    absent > 0 && line(`${counted(absent, "more rank")} took part, not drawn here.`),
  ];
}

function membersTable() {
  const late = lateMember();
  const first = Math.min(...choice.members.map(startOf));
  const inOrder = [...choice.members].sort(
    (one, other) => Number(other === late) - Number(one === late),
  );
  const body = inOrder.map((member) => {
    const { wait, unexplained, transfer } = collectiveOf(member);
    const times = [startOf(member) - first, wait, unexplained, transfer].map(duration);
    const name = member.lane.process.name + (member === late ? ", late" : "");
    return { cells: [name, ...times], className: member === late ? "culprit" : "" };
  });
  return tableOf(["Rank", "Arrived after the first", "Wait", "Unexplained", "Transfer"], body);
}

function launchLines() {
  const { lane, launch, launched } = choice;
  if (launch) {
    const delay = `, ${duration(startOf(choice) - startOf(launch))} before it started.`;
    const show = button("Show the launch", () => {
      const operation = choice;
      goTo(launch);
      showAround(startOf(launch), Math.max(endOf(operation), endOf(launch)));
    });
    return [line("Launched by ", code(nameOf(launch)), delay, show)];
  }
  if (lane.kind === "stream")
    return [line("Its launch was not recorded, or is on a thread that is not drawn.")];
  if (launched.length) {
    const count = `It launched ${launched.length > 1 ? `${counted(launched.length, "operation")}, first ` : ""}`;
    const show = button("Show on the GPU", () => goTo(launched[0]));
    return [line(count, code(shorten(nameOf(launched[0]), 100)), show)];
  }
  return [];
}

/** The host's spans that hold most of the choice or, for an operation, of its launch. */
function stackLines() {
  const event = choice.launch ?? choice;
  const { lane, at } = event;
  if (lane.kind === "steps" || lane.kind === "stream" || shareOf(lane, at)) return [];
  const items = stackAround(event)
    .slice(-SHOWN_FRAMES)
    .map((one) => element("li", "name", nameOf(one)));
  const heading = lane.ofCauses ? "For most of it the host was in" : "Called from";
  if (items.length)
    return [line(`${heading}, innermost first:`), element("ol", "", ...items.reverse())];
  return lane.ofCauses ? ranLines(lane.process, startOf(event), endOf(event)) : [];
}

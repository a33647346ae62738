// One step: where it lies in the timeline, and how it differs from a usual one.

const MAX_STEP_CAUSES = 5;

const stepNumberOf = (event) => Number(nameOf(event).match(/^Step (\d+)/)?.[1]);
const jobOf = (rank) => run.jobs.find((job) => job.ranks.includes(rank));
const median = (values) => [...values].sort((one, other) => one - other)[(values.length - 1) >> 1];

function findStep(process, number) {
  const lane = process && laneOf(process, "steps");
  if (!lane) return null;
  const at = bisect(lane.first, lane.last, (one) => stepNumberOf({ lane, at: one }) >= number);
  return at < lane.last && stepNumberOf({ lane, at }) === number ? { lane, at } : null;
}

/** A job's steps by number. Each has its ranks' records, and its mean time by cause. */
function stepsOf(job) {
  if (job.steps) return job.steps;
  const ranks = new Set(job.ranks);
  job.steps = new Map();
  for (const record of run.steps.filter(({ rank }) => ranks.has(rank))) {
    if (!job.steps.has(record.step)) job.steps.set(record.step, { ...record, records: [] });
    job.steps.get(record.step).records.push(record);
  }
  return job.steps;
}

const meanOf = ({ records }, measure) => sum(records, measure) / records.length;

/** The other steps of its size or, if there are none, of its phase. */
function stepsLike(step, job) {
  const others = [...stepsOf(job).values()].filter(
    (one) => one !== step && one.phase === step.phase && !one.warm_up && !one.partial,
  );
  const alike = others.filter(
    (one) => one.batch_size === step.batch_size && one.tokens === step.tokens,
  );
  return { others: alike.length ? alike : others, isSameSize: alike.length > 0 };
}

/** The rank that the others waited for longest, with their mean wait. */
function lateRankOf(step) {
  const waits = new Map();
  for (const { late_rank: rank = null, late_rank_wait_ns: ns } of step.records)
    if (rank !== null) waits.set(rank, (waits.get(rank) ?? 0) + ns / step.records.length);
  const [late] = largestFirst([...waits].map(([rank, ns]) => ({ rank, ns })));
  return late?.ns >= 0.02 * meanOf(step, (one) => one.duration_ns) ? late : null;
}

/** Goes to a step, on the rank that it waited for or else the one where it took longest. */
function showStep(jobNumber, number) {
  const job = run.jobs.find((one) => one.job === jobNumber);
  const step = job && stepsOf(job).get(number);
  if (!step) return false;
  const slowest = [...step.records].sort((one, other) => other.duration_ns - one.duration_ns);
  const ranks = [lateRankOf(step)?.rank, ...slowest.map(({ rank }) => rank)];
  const event = ranks.map((rank) => findStep(processOf(rank), number)).find(Boolean);
  if (!event) return false;
  const [start, end] = [startOf(event), endOf(event)];
  Object.assign(view, { rank: event.lane.process.rank, mark: [start, end] });
  setLevels(usualLevels());
  showTime(start - (end - start) / 10, end + (end - start) / 10);
  choose(event);
  scrollToRank();
  return true;
}

/** The two columns of a step's details, or null if the result lacks the step. */
function stepDetails(event) {
  const job = jobOf(event.lane.process.rank);
  const step = job && stepsOf(job).get(stepNumberOf(event));
  if (!step) return null;
  const { others, isSameSize } = stepsLike(step, job);
  const compare = (measure) => ({
    own: meanOf(step, measure),
    usual: others.length ? median(others.map((one) => meanOf(one, measure))) : null,
  });
  const { own, usual } = compare((one) => one.duration_ns);
  const like = isSameSize ? "a usual step of its size" : "a usual step, which is of another size";
  const against =
    usual === null
      ? "No other step is like it."
      : `That is ${signed(own - usual)} against ${like}.`;
  const mean = step.records.length > 1 ? " on average over the ranks" : "";
  const before = stepsOf(job).get(step.step - 1);
  const opens = before && before.phase !== step.phase ? ` It follows a ${before.phase} step.` : "";
  const words = [
    line(strong(nameOf(event)), ` took ${duration(own)}${mean}. ${against}${opens}`),
    ...lateLines(step, event),
  ];
  return [element("div", "", ...words), causeTable(compare, usual !== null)];
}

function lateLines(step, event) {
  const late = lateRankOf(step);
  const own = late ? findStep(processOf(late.rank), step.step) : event;
  const verdict = late
    ? strong(
        `Rank ${late.rank} was late, and the ranks waited ${duration(late.ns)} for it on average. `,
      )
    : step.records.length > 1 && "No rank held the others up. ";
  if (!own) return [line(verdict, "It is not drawn here.")];
  const { process } = own.lane;
  const time = /** @type {const} */ ([startOf(own), endOf(own)]);
  const show = button(`Show what rank ${process.rank} ran`, () => showRan(process, ...time));
  return [line(verdict, show), ...secondWait(step, late), ...ranLines(process, ...time)];
}

/** A rank that was late may itself have waited for another, as in a broadcast on the host. */
function secondWait(step, late) {
  const record = step.records.find(({ rank }) => rank === late?.rank);
  const { late_rank: rank = null, late_rank_wait_ns: ns = 0 } = record ?? {};
  const event = rank !== null && findStep(processOf(rank), step.step);
  if (!event || ns < MIN_LISTED_SHARE * record.duration_ns) return [];
  const show = () => showRan(event.lane.process, startOf(event), endOf(event));
  const words = `Rank ${late.rank} itself waited ${duration(ns)} for rank ${rank}. `;
  return [line(words, button(`Show what rank ${rank} ran`, show))];
}

/** The causes that differ most from a usual step's or, without one, the largest. */
function causeTable(compare, hasUsual) {
  const causes = key.causes
    .filter(({ category }) => category !== "no_demand")
    .map(({ name, text }) => ({ text, ...compare((one) => one.ledger_ns[name] ?? 0) }))
    .filter(({ own, usual }) => own || usual)
    .sort((one, other) => Math.abs(other.own - other.usual) - Math.abs(one.own - one.usual));
  const head = ["Cause", "This step", "A usual step", "Difference"].slice(0, hasUsual ? 4 : 2);
  const body = causes.slice(0, MAX_STEP_CAUSES).map(({ text, own, usual }) => ({
    cells: [capitalise(text), duration(own), duration(usual), signed(own - usual)].slice(
      0,
      head.length,
    ),
  }));
  return tableOf(head, body);
}

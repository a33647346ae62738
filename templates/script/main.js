// Starts the timeline once the first screen is drawn. Until then, the still picture stands.

function followAddress() {
  if (!readAddress()) return;
  $("explorer").scrollIntoView();
  box.focus({ preventScroll: true });
  changed();
}

function startTimeline() {
  for (const lane of run.processes.flatMap((process) => process.lanes)) {
    setFills(lane);
    sumBlocks(lane);
  }
  document.body.classList.add("live");
  all("#explorer, .scripted").forEach((one) => (one.hidden = false));
  if (run.stall && !run.healthy) showStall();
  else showWhole();
  setLevels(usualLevels());
  scrollToRank();
  listenToPointer($("canvas"));
  listenToMap($("map"));
  listenToControls();
  box.addEventListener("scroll", redraw);
  new ResizeObserver(redraw).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  addEventListener("hashchange", followAddress);
  followAddress();
  requestAnimationFrame(() => setTimeout(showFlame));
}

async function openTimeline() {
  $("inert").hidden = true;
  try {
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    await loadRun();
    startTimeline();
  } catch (error) {
    $("inert").textContent =
      `This browser cannot open the interactive timeline (${error.message}).`;
    $("inert").hidden = false;
  }
}

if (key) openTimeline();

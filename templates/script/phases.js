// Narrows the page to one phase. The page holds every phase's parts, and all but one are hidden.

/** The chosen phase, or null for the whole run. */
let phase = null;

function showPhase(name) {
  const options = [...($("phase")?.options ?? [])].map((option) => option.value);
  phase = name !== "all" && options.includes(name) ? name : null;
  if (!options.length) return;
  $("phase").value = phase ?? "all";
  for (const part of all("[data-phase]"))
    part.hidden = !part.dataset.phase.split(" ").includes(phase ?? "all");
}

if ($("phase")) {
  $("phase").hidden = false;
  $("phase").addEventListener("change", () => showPhase($("phase").value));
  showPhase(new URLSearchParams(location.hash.slice(1)).get("phase"));
}

// A link to a finding opens it.
for (const link of all('a[href^="#finding-"], a[href^="#observation-"]')) {
  link.addEventListener("click", () => {
    const target = $(link.hash.slice(1));
    if (target?.hidden) showPhase(null);
    if (target) target.open = true;
  });
}

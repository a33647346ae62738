// The page apart from its timeline. The files of this folder are joined into one module.
// A comparison has only this one.

/** @type {(id: string) => any} */
const $ = (id) => document.getElementById(id);
/** @type {(selector: string) => any[]} */
const all = (selector) => [...document.querySelectorAll(selector)];

/** A new element. Strings among the children stay text. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

async function copySummary() {
  const field = $("ticket").querySelector("textarea");
  try {
    await navigator.clipboard.writeText(field.value);
    $("copy").textContent = "Copied as Markdown";
  } catch {
    // Plain HTTP and some frames have no clipboard.
    $("ticket").hidden = false;
    $("ticket").open = true;
    field.select();
    $("copy").textContent = "Selected: now copy it";
  }
}

$("ticket").hidden = true;
$("copy").hidden = false;
$("copy").addEventListener("click", copySummary);

// For browsers whose print style cannot open a closed element.
addEventListener("beforeprint", () => {
  const closed = all("details.printed:not([open])");
  closed.forEach((one) => (one.open = true));
  addEventListener("afterprint", () => closed.forEach((one) => (one.open = false)), { once: true });
});

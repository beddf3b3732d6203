// The server draws every page. This sends forms to the station's API and keeps the status fresh.
const STATUS_EVERY_MS = 3000;
const PIN_HELD_MS = 30000;
const one = (selector) => document.querySelector(selector);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// From the origin, since fetch refuses a path that inherits a password from the page's address.
async function ask(path, options) {
  const answer = await fetch(location.origin + path, options).catch(() => {
    throw new Error(one("#status").dataset.lost);
  });
  if (!answer.ok) throw new Error((await answer.json()).message);
  return answer;
}

async function post(path, fields) {
  const headers = { "Content-Type": "application/json" };
  return (await ask(path, { method: "POST", headers, body: JSON.stringify(fields) })).json();
}

function showProblem(cause) {
  one("#cause").textContent = cause;
  one("#problem").showModal();
}

function showPreview(picture) {
  const preview = one("#preview");
  URL.revokeObjectURL(preview.src);
  if (picture) preview.src = URL.createObjectURL(picture);
  preview.hidden = !picture;
  one("#no-preview").hidden = !!picture;
}

// Two models may offer one claim, so the choice names both.
function chosenModel() {
  const model = one("[name=claim]")?.selectedOptions[0].dataset.model;
  return model ? { model } : {};
}

// The last signature, kept in memory alone for the next seed that awaits review.
let signed = null;
let forgetting;

// Each form's work. It returns the page to go to, unless it has already put it in place.
const forms = {
  async "open-lot"(fields) {
    const limit = Number(`${fields.limit}e-2`);
    const path = `/lots?${new URLSearchParams(chosenModel())}`;
    const lot = await post(path, { ...fields, sacks: Number(fields.sacks), limit });
    return `/screen/capture?lot=${lot.id}`;
  },
  async capture(fields, { lot }) {
    const [photo] = one("#photo").files;
    one("#photo").value = "";
    const query = new URLSearchParams({ ...fields, ...chosenModel(), camera: !photo });
    const path = fields.truth ? `/checks?${query}` : `${lot && `/lots/${lot}`}/trays?${query}`;
    const { tray } = await (await ask(path, { method: "POST", body: photo })).json();
    if (fields.truth) return "/screen/checks";
    if (lot) return `/screen/lots/${lot}`;
    return `/screen/trays/${tray.id}${tray.specimens.length === 1 ? "/seeds/1" : ""}`;
  },
  async "restart-check"(_, { claim, model }) {
    await ask(`/checks?${new URLSearchParams({ claim, model })}`, { method: "DELETE" });
    return "/screen/checks";
  },
  async "abandon-lot"(fields, { lot }) {
    await post(`/lots/${lot}/abandon`, fields);
    return `/screen/lots/${lot}`;
  },
  async "close-lot"(fields, { lot }) {
    await post(`/lots/${lot}/close`, fields);
    return `/screen/lots/${lot}`;
  },
  async amend(fields, { lot, tray, seed, onward }) {
    forgetSignature();
    await post(`/lots/${lot}/amendments`, { ...fields, seeds: [{ tray: +tray, seed: +seed }] });
    if (!onward.includes("/seeds/")) return onward;
    const page = new DOMParser().parseFromString(await (await ask(onward)).text(), "text/html");
    history.replaceState(null, "", onward);
    document.title = page.title;
    document.body.replaceChildren(...page.body.children);
    signed = fields;
    forgetting = setTimeout(forgetSignature, PIN_HELD_MS);
  },
};

function forgetSignature() {
  clearTimeout(forgetting);
  signed = null;
  if (one("#amend")) one("#amend").pin.value = "";
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const work = forms[form.id || form.name];
  if (!work) return;
  event.preventDefault();
  if (one(".busy")) return;
  document.body.classList.add("busy");
  try {
    const next = await work(Object.fromEntries(new FormData(form)), form.dataset);
    if (next) return location.replace(next);
  } catch (error) {
    showProblem(error.message);
  }
  document.body.classList.remove("busy");
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { finding, title, digit, reason, step } = button.dataset;
  const amend = one("#amend");
  if (finding && amend) {
    one("#finding-title").textContent = title;
    amend.finding.value = finding;
    if (signed) [amend.inspector.value, amend.pin.value] = [signed.inspector, signed.pin];
  } else if (digit !== undefined) amend.pin.value = digit && amend.pin.value + digit;
  else if (reason !== undefined) amend.reason.value = button.textContent;
  else if (step) button.form.sack.stepUp(+step);
  else if (button.id === "choose" && button.form.reportValidity()) one("#photo").click();
  else if (button.id === "print") one("iframe").contentWindow.print();
});

document.addEventListener("change", ({ target }) => {
  if (target.id === "photo" && target.files.length) target.form.requestSubmit();
});

// One key: Enter or Space takes the page's next step. Holding it down takes only one.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== " ") return;
  if (event.target.closest("input, select")) return;
  if (event.repeat) return event.preventDefault();
  if (one("dialog[open]") || event.target.closest(":is(a, button):not([data-step])")) return;
  event.preventDefault();
  one("[data-key]")?.click();
});

setInterval(async () => {
  const bar = one("#status");
  const options = { signal: AbortSignal.timeout(3 * STATUS_EVERY_MS) };
  const html = await ask(bar.dataset.source, options).then((answer) => answer.text(), () => null);
  bar.classList.toggle("lost", html === null);
  if (html === null) bar.textContent = bar.dataset.lost;
  else bar.innerHTML = html;
}, STATUS_EVERY_MS);

(async function followCamera() {
  const source = one("#preview")?.dataset.source;
  while (source) {
    let picture = true;
    if (!document.hidden && !one(".busy")) {
      picture = await ask(source).then((answer) => answer.blob(), () => null);
      showPreview(picture);
    }
    await pause(picture ? 150 : 2000);
  }
})();

// Forms marked data-api go to the JSON API. A refusal is shown in the form, which keeps its input.
const meta = (name) => document.querySelector(`meta[name=${name}]`).content;

/** Resolves to the answer's JSON, or rejects with the cause in words. A FormData goes as it is. */
async function api(method, url, body) {
  const headers = { "X-CSRF-Token": meta("csrf") };
  if (body !== undefined && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const answer = await fetch(url, { method, headers, body }).catch(() => {
    throw new Error(meta("unreachable"));
  });
  const content = await answer.json().catch(() => null);
  if (!answer.ok) throw new Error(content?.message ?? answer.statusText);
  return content;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const { api: url, method, then, show } = form.dataset;
  if (!url) return;
  event.preventDefault();
  const fields = {};
  for (const { name, type, value, checked } of [...form.elements, event.submitter ?? {}]) {
    if (!name || (type === "radio" && !checked)) continue;
    if (type === "checkbox") fields[name] = checked;
    else if (value !== "") fields[name] = value;
  }
  form.querySelector("[role=alert]")?.remove();
  if (event.submitter) event.submitter.disabled = true;
  try {
    const answer = await api(method || "POST", url, fields);
    if (!show) return then ? location.assign(then) : location.reload();
    const shown = document.getElementById(show);
    for (const slot of shown.querySelectorAll("[data-field]")) slot.textContent = answer[slot.dataset.field];
    shown.hidden = false;
  } catch (error) {
    const notice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
    notice.textContent = error.message;
    form.append(notice);
  }
  if (event.submitter) event.submitter.disabled = false;
});

// While the page holds something marked data-live, its content follows the cloud.
async function follow() {
  const busy = () => document.hidden || document.querySelector("dialog[open]") || !getSelection().isCollapsed;
  if (!document.querySelector("[data-live]")) return;
  if (!busy()) {
    const answer = await fetch(location.href).catch(() => null);
    if (answer?.ok) {
      const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").querySelector("main");
      const main = document.querySelector("main");
      if (!busy() && fresh.innerHTML !== main.innerHTML) main.replaceWith(fresh);
    }
  }
  setTimeout(follow, 1500);
}
setTimeout(follow, 500);

// The labelling grid. A key acts at once and is saved behind it, in order; a failure takes it back.
const byId = (id) => document.getElementById(id);
const complain = (error) => Object.assign(byId("trouble"), { hidden: !error, textContent: error?.message ?? "" });
const plain = (text) => text.normalize("NFKC").toLowerCase().trim();
const OFFERED = 6;

function startGrid(root) {
  const { model, fromQueue } = root.dataset;
  const tiles = [...root.querySelectorAll(".tile")];
  const marks = tiles.map((tile) => tile.querySelector(".mark").firstElementChild);
  const acts = []; // Those that stand, oldest first.
  const find = byId("find");
  const classes = new Map([...root.querySelectorAll("#classes button")].map((button) => [button.dataset.label, button]));
  let at = 0, pastTheEnd = false, unsaved = 0, saving = Promise.resolve();

  function select(index) {
    pastTheEnd = false;
    tiles[at].ariaSelected = "false";
    at = Math.max(0, Math.min(tiles.length - 1, index));
    tiles[at].ariaSelected = "true";
    tiles[at].focus({ preventScroll: true });
    tiles[at].scrollIntoView({ block: "nearest" });
    byId("close-up").src = tiles[at].querySelector("img").src;
    byId("about").replaceChildren(...tiles[at].querySelector(".caption").cloneNode(true).children);
    if (find) {
      find.value = "";
      offer();
    }
  }

  // Of many classes, show those that the search finds, or else the piece's likeliest under the digits.
  function offer() {
    const typed = plain(find.value), place = (name) => plain(name).indexOf(typed);
    const found = () => [...classes.keys()].filter((name) => place(name) >= 0).sort((a, b) => place(a) - place(b) || a.length - b.length);
    const names = (typed ? found() : JSON.parse(tiles[at].dataset.likely)).slice(0, OFFERED);
    byId("unmatched").hidden = !typed || names.length > 0;
    byId("classes").replaceChildren(...names.map((name, index) => {
      const button = classes.get(name);
      button.dataset.key = typed ? "" : index + 1;
      button.querySelector("kbd").textContent = typed ? (index ? "" : "↵") : index + 1;
      return button;
    }));
  }

  find?.addEventListener("input", offer);
  find?.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Escape") select(at);
    else if (event.key === "Enter" && plain(find.value)) byId("classes").firstElementChild?.click();
    else return;
    event.preventDefault();
  });

  function show(index) {
    const badge = acts.findLast((act) => act.index === index)?.badge ?? marks[index];
    tiles[index].querySelector(".mark").replaceChildren(...(badge ? [badge] : []));
    const saved = new Set(acts.filter((act) => act.batch).map((act) => act.index)).size;
    byId("saved").textContent = root.querySelector("progress").value = saved;
    byId("undo").disabled = !acts.length;
    byId("more")?.classList.toggle("primary", saved === tiles.length);
  }

  function save(index, send, takeBack) {
    unsaved++;
    show(index);
    saving = saving.then(send).catch((error) => {
      takeBack();
      complain(error);
    }).finally(() => {
      unsaved--;
      show(index);
    });
  }

  function label(button) {
    const act = { index: at, badge: button.querySelector(".badge").cloneNode(true) };
    const said = { specimens: [tiles[at].dataset.id], label: button.dataset.label, from_queue: fromQueue !== undefined };
    acts.push(act);
    const send = async () => (act.batch = (await api("POST", `/api/review/labels?${model}`, said)).batch);
    save(at, send, () => acts.includes(act) && acts.splice(acts.indexOf(act), 1));
    // Past the last seed, a further key must not relabel it.
    const last = at === tiles.length - 1;
    select(at + 1);
    pastTheEnd = last;
    if (last) byId("more")?.focus();
  }

  function undo() {
    const act = acts.pop();
    save(act.index, () => act.batch && api("POST", `/api/review/undo?batch=${act.batch}&${model}`), () => acts.push(act));
    select(act.index);
  }

  async function showHistory() {
    const id = tiles[at].dataset.id, dialog = byId("past"), body = dialog.querySelector("tbody");
    await saving;
    const entries = await api("GET", `/api/review/specimens/${id}/history?${model}`);
    body.replaceChildren();
    for (const { at: when, author, label: name, share, note, undone_by: undoneBy } of entries) {
      const shown = root.querySelector(`[data-label="${CSS.escape(name)}"] .badge`)?.textContent ?? name;
      const cells = [
        new Date(when).toLocaleString(document.documentElement.lang, { timeZoneName: "short" }), author,
        share ? `${+(share * 100).toFixed(2)}% ${shown}` : shown,
        undoneBy ? `${dialog.dataset.undone} ${undoneBy}` : note,
      ];
      const row = body.insertRow();
      for (const text of cells) row.insertCell().textContent = text;
    }
    dialog.showModal();
  }

  root.addEventListener("click", async (event) => {
    const target = event.target.closest(".tile, [data-key]");
    if (!target) return;
    if (target.matches(".tile")) select(tiles.indexOf(target));
    else if (target.dataset.label) label(target);
    else if (target.id === "finder") find.focus();
    else if (target.id === "undo") undo();
    else if (target.id === "history") showHistory().catch(complain);
    else {
      event.preventDefault();
      await saving;
      location.assign(target.href);
    }
  });

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, dialog")) return;
    const columns = getComputedStyle(tiles[0].parentNode).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    // By the key's place, so that a Korean layout works too. A held key labels one seed only.
    const button = root.querySelector(`[data-key="${event.code.replace(/^(Key|Digit|Numpad)/, "") || "none"}"]`);
    if (step) select(at + step);
    else if (!button) return;
    else if (!event.repeat && !((button.dataset.label || button.id === "finder") && pastTheEnd)) button.click();
    event.preventDefault();
  });
  addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
  select(0);
}

if (byId("review")) startGrid(byId("review"));

byId("sheet")?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target, done = byId("imported");
  done.hidden = true;
  complain(null);
  try {
    const { batch, labels } = await api("POST", form.action, new FormData(form));
    done.querySelector("b").textContent = labels.toLocaleString();
    done.dataset.api = `${form.action.replace("/sheets?", "/undo?")}&batch=${batch}`;
    done.hidden = false;
  } catch (error) {
    complain(error);
  }
  form.reset();
});

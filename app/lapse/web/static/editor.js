// The schedule editor. The server reads and checks everything; this gathers, shows and keeps.

import { Problem, call, ownZone } from "./api.js";
import { goTo } from "./console.js";
import { refresh } from "./live.js";
import { controls, fill, followMode, form, gather, isShown, restore, snapshot, weekdays } from "./schedule-form.js";

const find = (selector) => form.querySelector(selector);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const only = (fields, isWanted) => Object.fromEntries(Object.entries(fields).filter(([name, value]) => isWanted(name, value)));
const changes = (before, after) => only(after, (name, value) => JSON.stringify(value) !== JSON.stringify(before[name]));
const TIMING = ["cron", "dialect", "zone", "every", "delay", "starts_at", "ends_at", "initial_delay", "calendar", "on_holiday"];
const NOT_EDITED = ["revision", "next_at", "last_at", "last_outcome", "reading"];
const draftKey = `draft ${location.pathname}`;

// The version that the person has seen: as stored, as gathered from the form, and control by control.
let seen;

// Fills the form from `stored`, and puts what the person has typed on top.
function open(stored, typed = {}, typedOver = stored) {
  fill(stored);
  seen = { stored, gathered: gather(), controls: snapshot() };
  restore(typed);
  const theirs = Object.keys(changes(typedOver, stored)).filter((field) => !NOT_EDITED.includes(field));
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? "")).replace(/^""$/, "") || "none";
  find("#theirs").replaceChildren(
    ...theirs.flatMap((field) => {
      const values = element("dd");
      values.append(element("del", { textContent: text(typedOver[field]) }), " ", element("ins", { textContent: text(stored[field]) }));
      return [element("dt", { textContent: field }), values];
    }),
  );
  find("#conflict").hidden = !theirs.length;
  keepDraft();
  return theirs.length;
}

const typed = () => changes(seen.controls, snapshot());

// Typing outlives a reload, Back and an expired sign-in.
function keepDraft() {
  const isUnsaved = Object.keys(typed()).length > 0;
  form.toggleAttribute("data-unsaved", isUnsaved);
  find("#unsaved")?.toggleAttribute("hidden", !isUnsaved);
  if (isUnsaved) sessionStorage[draftKey] = JSON.stringify([typed(), seen.stored]);
  else delete sessionStorage[draftKey];
}

const refusal = (field, detail) => new Problem({ detail, errors: [{ field, detail }] });

function requireChoices() {
  const { date, time } = controls;
  if (isShown(date) && !date.value) throw refusal("", "Choose a date.");
  if (isShown(time) && !time.value) throw refusal("", "Choose a time.");
  if (isShown(weekdays[0]) && !weekdays.some((box) => box.checked)) throw refusal("", "Choose at least one day.");
  for (const field of ["starts_at", "ends_at"]) if (controls[field].validity.badInput) throw refusal(field, "needs both a date and a time.");
}

// The payload goes in as it was typed: JSON.parse would round its numbers.
function asJson({ payload, ...fields }) {
  try {
    JSON.parse(payload ?? "null");
  } catch (error) {
    throw refusal("payload", `is not JSON. ${error.message}`);
  }
  const members = Object.entries(fields).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  return `{${[...members, ...(payload === undefined ? [] : [`"payload": ${payload}`])].join()}}`;
}

function showProblem(problem) {
  const { cron, date, mode, period } = controls;
  for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  const sentences = (problem?.errors ?? []).map(({ field, detail }) => {
    const control = { cron: [cron, date, mode].find(isShown), every: period, delay: period }[field] ?? controls[field];
    if (!control) return detail;
    control.ariaInvalid = "true";
    control.closest("details")?.setAttribute("open", "");
    return `${control.labels[0].firstChild.textContent.trim()}: ${detail}`;
  });
  find(".mistake").textContent = sentences.join("\n") || (problem?.message ?? "");
}

function firingItem(instant, zone) {
  const write = (timeZone) =>
    new Date(instant).toLocaleString("en-GB", {
      ...{ timeZone, timeZoneName: "short", weekday: "short", day: "numeric", month: "short", year: "numeric" },
      ...{ hour: "2-digit", minute: "2-digit", second: "2-digit" },
    });
  const item = element("li", { textContent: write(zone) });
  if (write(ownZone) !== write(zone)) item.append(element("small", { textContent: `${write(ownZone)} for you` }));
  return item;
}

const scheduleName = () => seen.stored.name ?? controls.name.value.trim().normalize();

// Only what the person changed, so that the rest stands as others, or the file, have it.
function edit() {
  const fields = gather();
  if (!seen.stored.name) return only(fields, (_, value) => value !== null);
  const changed = changes(seen.gathered, fields);
  return "cron" in changed || "dialect" in changed ? { ...changed, cron: fields.cron, dialect: fields.dialect } : changed;
}

let latest = 0;

async function preview() {
  const turn = ++latest;
  let found = { reading: "", firings: [] };
  let problem = null;
  try {
    requireChoices();
    const timing = only({ ...seen.stored, ...edit() }, (name, value) => TIMING.includes(name) && value !== null);
    found = await call("POST", `/api/preview?name=${encodeURIComponent(scheduleName())}`, { body: asJson(timing) });
  } catch (error) {
    problem = error;
  }
  if (turn !== latest) return;
  showProblem(problem);
  if (!problem) find("#outlook").textContent = found.paused ? "Paused. If it were resumed now" : "Next firings";
  find("#reading").textContent = found.reading + (problem || found.firings.length ? "" : ". No firing is left to come.");
  find("#firings").replaceChildren(...found.firings.map((instant) => firingItem(instant, found.zone)));
}

let mayHaveSaved = false; // an earlier save got no answer

async function save() {
  const name = scheduleName();
  if (!name) throw refusal("name", "is required.");
  requireChoices();
  const { revision } = seen.stored;
  const saved = revision
    ? await call("PATCH", `/api/schedules/${encodeURIComponent(name)}`, { body: asJson(edit()), revision })
    : await call("POST", "/api/schedules", { body: asJson({ ...edit(), name }) });
  delete sessionStorage[draftKey];
  const news = `${mayHaveSaved ? "It is saved, perhaps already by your earlier try." : "Saved."} ${saved.enabled ? "It is in effect now." : "It is still paused."}`;
  goTo(`/schedules/${encodeURIComponent(name)}`, news);
}

// Their version takes the place of the one that was seen, under what was typed here.
async function showOtherChange() {
  const fields = (await refresh())?.querySelector("#editor").dataset.fields;
  if (!fields) throw new Problem({ detail: "Someone else has changed this schedule, so nothing was saved. Try again." });
  if (!open(JSON.parse(fields), typed(), seen.stored)) return save(); // they have changed it back
  await preview();
}

async function trySaving() {
  try {
    await save();
  } catch (problem) {
    mayHaveSaved ||= !problem.status || problem.status >= 500;
    if (problem.status === 412 && seen.stored.name) return showOtherChange();
    // The sign-in has expired, and this leads to its page. Or it was renewed in another tab.
    if ([401, 403].includes(problem.status) && (await refresh())) return save();
    throw problem;
  }
}

let typing;

form.addEventListener("input", ({ target }) => {
  const [, zone] = (target === controls.cron && target.value.match(/^\s*(?:CRON_)?TZ=(\S+)\s/i)) || [];
  if (zone) controls.zone.value = zone;
  followMode();
  keepDraft();
  clearTimeout(typing);
  typing = setTimeout(preview, 150);
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = find(".primary");
  if (button.ariaBusy) return;
  clearTimeout(typing);
  latest++; // a preview that is under way must not wipe what saving has to say
  button.ariaBusy = "true";
  await trySaving().catch(showProblem);
  button.ariaBusy = null;
});

// The second click of a double click must not save over a change that the first brought to light.
find(".primary")?.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());

find("#unsaved button")?.addEventListener("click", () => {
  open(seen.stored);
  preview();
});

// Pausing from this page is no conflict with what is being typed in it.
addEventListener("changed", async ({ detail: { from, to } }) => {
  if (to && from === String(seen.stored.revision)) {
    Object.assign(seen.stored, { revision: to, enabled: !seen.stored.enabled });
    keepDraft();
  }
  preview();
});

const isReturning = sessionStorage.signedInAgain || performance.getEntriesByType("navigation")[0]?.type !== "navigate";
delete sessionStorage.signedInAgain;
find("#zones").append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((value) => element("option", { value })));
for (const note of form.querySelectorAll(".own-zone")) note.textContent = ownZone;
open(JSON.parse(form.dataset.fields), ...JSON.parse((isReturning && sessionStorage[draftKey]) || "[]"));
form.inert = false; // until now, filling it would have wiped what was typed
controls.name?.focus();
preview();

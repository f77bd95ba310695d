// The schedule editor. The server reads and checks everything; this only gathers and shows.

import { Problem, call, ownZone } from "./api.js";
import { goTo } from "./console.js";
import { fromCron, toCron } from "./plain-cron.js";

const form = document.querySelector("#editor");
const find = (selector) => form.querySelector(selector);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const [mode, time, day, date, period, cron] = ["mode", "time", "day", "date", "period", "cron"].map((id) => find(`#${id}`));
const weekdays = [...form.querySelectorAll(".days input")];
const storedName = form.dataset.name;
const NAMED = ["zone", "action", "group", "description", "payload", "starts_at", "ends_at", "missed", "grace", "jitter", "initial_delay"];
const TIMING = ["cron", "dialect", "zone", "every", "delay", "starts_at", "ends_at", "initial_delay"];

function showStored(stored) {
  const lines = [stored.cron ?? []].flat();
  const plain = lines.length === 1 ? fromCron(lines[0]) : null;
  mode.value = stored.every ? "every" : stored.delay ? "delay" : (plain?.mode ?? (lines.length ? "cron" : "weekdays"));
  cron.value = lines.join("\n");
  period.value = stored.every ?? stored.delay ?? period.value;
  time.value = plain?.time ?? time.value;
  day.value = plain?.day ?? day.value;
  date.value = plain?.date ?? "";
  if (plain?.days) for (const box of weekdays) box.checked = plain.days.includes(box.value);
}

function plainCron() {
  const days = weekdays.filter((box) => box.checked).map((box) => box.value);
  return toCron({ mode: mode.value, time: time.value, day: day.value, date: date.value, days });
}

// Null stands for a field's default. The payload stays text.
function gather() {
  const typed = (name) => form.elements[name].value.trim() || null;
  const lines = cron.value.split("\n").filter((line) => line.trim());
  return {
    ...Object.fromEntries(NAMED.map((name) => [name, typed(name)])),
    cron: mode.value === "cron" ? (lines.length > 1 ? lines : (lines[0] ?? null)) : (plainCron() ?? null),
    dialect: mode.value === "cron" ? typed("dialect") : null,
    every: mode.value === "every" ? period.value : null,
    delay: mode.value === "delay" ? period.value : null,
    overlap: mode.value === "delay" ? null : typed("overlap"),
  };
}

const refusal = (field, detail) => new Problem({ detail, errors: [{ field, detail }] });
const isShown = (control) => !control.closest("[hidden]");

function requireChoices() {
  if (isShown(date) && !date.value) throw refusal("", "Choose a date.");
  if (isShown(time) && !time.value) throw refusal("", "Choose a time.");
  if (isShown(weekdays[0]) && !weekdays.some((box) => box.checked)) throw refusal("", "Choose at least one day.");
}

function asJson({ payload, ...fields }) {
  try {
    JSON.parse(payload ?? "null");
  } catch (error) {
    throw refusal("payload", `is not JSON. ${error.message}`);
  }
  const members = Object.entries(fields).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);
  return `{${[...members, ...(payload === undefined ? [] : [`"payload": ${payload}`])].join()}}`;
}

const only = (fields, isWanted) => Object.fromEntries(Object.entries(fields).filter(([name, value]) => isWanted(name, value)));

function showProblem(problem) {
  for (const control of form.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  const sentences = (problem?.errors ?? []).map(({ field, detail }) => {
    const control = { cron: [cron, date, mode].find(isShown), every: period, delay: period }[field] ?? form.elements[field];
    if (!control) return detail;
    control.ariaInvalid = "true";
    control.closest("details")?.setAttribute("open", "");
    return `${control.labels[0].firstChild.textContent.trim()}: ${detail}`;
  });
  const outdated = storedName
    ? "Someone else has changed this schedule since you opened it, so nothing was saved. Reload the page to see their change."
    : "A schedule with this name exists already.";
  find(".mistake").textContent = problem?.status === 412 ? outdated : sentences.join("\n") || (problem?.message ?? "");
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

let latest = 0;

async function preview() {
  const turn = ++latest;
  const timing = only(gather(), (name, value) => TIMING.includes(name) && value !== null);
  let found = { reading: "", firings: [] };
  let problem = null;
  try {
    requireChoices();
    found = await call("POST", `/api/preview?name=${encodeURIComponent(storedName)}`, { body: asJson(timing) });
  } catch (error) {
    problem = error;
  }
  if (turn !== latest) return;
  showProblem(problem);
  find("#reading").textContent = found.reading + (problem || found.firings.length ? "" : ". No firing is left to come.");
  find("#firings").replaceChildren(...found.firings.map((instant) => firingItem(instant, found.zone)));
}

async function save() {
  const fields = gather();
  const name = storedName || form.elements.name.value.trim();
  if (!name) throw refusal("name", "is required.");
  requireChoices();
  const url = `/api/schedules/${encodeURIComponent(name)}`;
  let saved;
  if (storedName) {
    // Only what was changed, so that the file's own spelling of the rest stands.
    const changed = only(fields, (field, value) => JSON.stringify(value) !== JSON.stringify(opened[field]));
    if ("cron" in changed || "dialect" in changed) Object.assign(changed, { cron: fields.cron, dialect: fields.dialect });
    saved = await call("PATCH", url, { body: asJson(changed), revision: form.dataset.revision });
  } else {
    saved = await call("PUT", url, { body: asJson(only(fields, (_, value) => value !== null)), headers: { "if-none-match": "*" } });
  }
  goTo(`/schedules/${encodeURIComponent(name)}`, saved.enabled ? "Saved. It is in effect now." : "Saved. It is still paused.");
}

function showMode() {
  for (const part of form.querySelectorAll("[data-modes]")) part.hidden = !part.dataset.modes.split(" ").includes(mode.value);
  // Switching to an expression starts from the plain choice.
  if (plainCron() && time.value && (mode.value !== "once" || date.value)) {
    cron.value = plainCron();
    form.elements.dialect.value = "";
  }
}

let typing;

form.addEventListener("input", () => {
  showMode();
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
  await save().catch((problem) => {
    showProblem(problem);
    button.ariaBusy = null;
  });
});

// Pausing from this page is no conflict with what is being typed in it.
addEventListener("changed", ({ detail: { from, to } }) => {
  if (to && from === form.dataset.revision) form.dataset.revision = to;
});

find("#zones").append(...["UTC", ...Intl.supportedValuesOf("timeZone")].map((value) => element("option", { value })));
showStored(JSON.parse(form.dataset.fields));
showMode();
const opened = gather();
preview();

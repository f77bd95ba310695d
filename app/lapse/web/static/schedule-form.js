// The schedule form's controls, to and from a schedule's fields. The payload stays text throughout.

import { ownZone } from "./api.js";
import { fromCron, toCron } from "./plain-cron.js";

export const form = document.querySelector("#editor");
export const controls = form.elements;
const { mode, time, day, date, period, cron, dialect, zone, calendar } = controls;
export const weekdays = [...form.querySelectorAll(".days input")];

const AS_TYPED = ["action", "group", "description", "payload", "missed", "grace", "jitter", "initial_delay", "overlap", "calendar", "on_holiday"];
const INSTANTS = ["starts_at", "ends_at"];
// These say together when it fires, so they are kept or given up together.
const WHEN = ["mode", "time", "day", "date", "period", "cron", "dialect"];

let stored; // the fields that the form was last filled from
let storedPlain; // their expression as a plain choice writes it, if one can
let suggested; // what the expression's box holds, as long as nobody has written their own

export const isShown = (control) => !control.closest("[hidden]");
const asLocal = (instant) => new Date(instant - instant.getTimezoneOffset() * 60000).toISOString().slice(0, 19).replace(/:00$/, "");

// Sets every control, since a browser may have put back values from another visit.
export function fill(fields) {
  stored = fields;
  form.reset();
  for (const field of AS_TYPED) {
    const [control, value] = [controls[field], stored[field] ?? ""];
    if (control.options && ![...control.options].some((option) => option.value === value)) control.add(new Option(value));
    control.value = value;
  }
  for (const field of INSTANTS) controls[field].value = stored[field] ? asLocal(new Date(stored[field])) : "";
  // An interval has no use for a zone, so its UTC is nobody's choice.
  zone.value = stored.cron || stored.calendar || stored.zone !== "UTC" ? stored.zone : ownZone;

  const lines = [stored.cron ?? []].flat();
  const plain = lines.length === 1 ? fromCron(lines[0]) : null;
  mode.value = stored.every ? "every" : stored.delay ? "delay" : (plain?.mode ?? (lines.length ? "cron" : "weekdays"));
  for (const field of ["time", "day", "date"]) controls[field].value = plain?.[field] ?? controls[field].value;
  if (plain?.days) for (const box of weekdays) box.checked = plain.days.includes(box.value);
  period.value = stored.every ?? stored.delay ?? period.value;
  showExpression(stored);
  storedPlain = plain && plainCron();
  suggested = plain || !lines.length ? cron.value : null;
  followMode();
}

function showExpression(fields) {
  // A prefix may stand on a line of its own, and here a line is an expression.
  cron.value = [fields.cron ?? []].flat().map((text) => text.replace(/\s*\n\s*/g, " ")).join("\n");
  dialect.value = fields.dialect ?? "";
}

function plainCron() {
  const days = weekdays.filter((box) => box.checked).map((box) => box.value);
  return toCron({ mode: mode.value, time: time.value, day: day.value, date: date.value, days });
}

function expression() {
  if (mode.value === "cron") {
    const lines = cron.value.replace(/^((?:CRON_)?TZ=\S+)[ \t]*\n/gim, "$1 ").split("\n").filter((line) => line.trim());
    return { cron: lines.length > 1 ? lines : (lines[0] ?? null), dialect: dialect.value || null };
  }
  const plain = plainCron() ?? null;
  return plain && plain === storedPlain ? { cron: stored.cron, dialect: stored.dialect } : { cron: plain, dialect: null };
}

// Shows the controls that the chosen kind of schedule needs.
export function followMode() {
  for (const part of form.querySelectorAll("[data-modes]")) part.hidden = !part.dataset.modes.split(" ").includes(mode.value);
  if (mode.value === "every" && calendar.value) zone.closest("label").hidden = false;
  if (!calendar.value) controls.on_holiday.closest("label").hidden = true;
  // Switching to an expression starts from the plain choice, but never replaces someone's own.
  if (cron.value === suggested && plainCron() && time.value && (mode.value !== "once" || date.value)) {
    showExpression(expression());
    suggested = cron.value;
  }
}

// Null stands for a field's default.
export function gather() {
  const typed = (field) => (isShown(controls[field]) && controls[field].value.trim()) || null;
  const instant = (field) => (controls[field].value ? new Date(controls[field].value).toISOString() : null);
  return {
    ...Object.fromEntries(AS_TYPED.map((field) => [field, typed(field)])),
    ...Object.fromEntries(INSTANTS.map((field) => [field, instant(field)])),
    ...expression(),
    zone: isShown(zone) || !stored.name ? zone.value.trim() || null : stored.zone,
    every: mode.value === "every" ? period.value : null,
    delay: mode.value === "delay" ? period.value : null,
  };
}

// What each control holds, for comparing and for putting back.
export function snapshot() {
  const when = [...WHEN.map((field) => controls[field].value), weekdays.map((box) => box.checked)];
  const others = [...AS_TYPED, ...INSTANTS, "zone", "name"].filter((field) => controls[field]);
  return { when, ...Object.fromEntries(others.map((field) => [field, controls[field].value])) };
}

export function restore({ when, ...others }) {
  for (const [field, value] of Object.entries(others)) controls[field].value = value;
  if (when) {
    WHEN.forEach((field, place) => (controls[field].value = when[place]));
    weekdays.forEach((box, place) => (box.checked = when.at(-1)[place]));
  }
  followMode();
}

// What every signed-in page does: buttons that call the API, filters, and preferences.

import { call, ownZone, showTimesIn } from "./api.js";
import { keepFresh, refresh } from "./live.js";

export function toast(text, isBad = false) {
  const note = Object.assign(document.createElement("p"), { textContent: text, className: isBad ? "bad" : "" });
  document.querySelector("#toasts").append(note);
  setTimeout(() => note.remove(), isBad ? 10000 : 4000);
}

export function goTo(url, news) {
  if (news) sessionStorage.news = news;
  location.assign(url);
}

function confirmed(question, button) {
  const dialog = document.querySelector("#confirm");
  const yes = dialog.querySelector("[value=yes]");
  dialog.querySelector("p").textContent = question;
  yes.textContent = `Yes, ${button.textContent.toLowerCase()}`;
  yes.className = button.matches(".danger") ? "danger solid" : "primary";
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function press(button) {
  const { call: request, body, revision, confirm, done, then } = button.dataset;
  if (button.ariaBusy || (confirm && !(await confirmed(confirm, button)))) return;
  button.ariaBusy = "true";
  try {
    const answer = await call(...request.split(" "), { body, revision });
    if (then) return goTo(then, done);
    toast(done);
    dispatchEvent(new CustomEvent("changed", { detail: { from: revision, to: answer?.revision } }));
  } catch (problem) {
    toast(problem.message, true);
  }
  await refresh();
  button.ariaBusy = null;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-call]");
  if (button) press(button);
});

document.querySelector("[role=search] select")?.addEventListener("change", ({ target }) => {
  target.form.requestSubmit();
});

document.querySelector("#zone").addEventListener("click", ({ currentTarget }) => {
  showTimesIn(currentTarget.textContent.trim() === "UTC" ? ownZone : "UTC");
  location.reload();
});

document.querySelector("#theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = localStorage.theme = isDark ? "light" : "dark";
});

if (sessionStorage.news) toast(sessionStorage.news);
delete sessionStorage.news;
keepFresh();

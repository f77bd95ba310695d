// What every signed-in page does: buttons that call the API, filters, and preferences.

import { call, ownZone, showTimesIn } from "./api.js";
import { keepFresh, refresh } from "./live.js";
import { outcomes } from "./outcomes.js";

export function toast(text, isBad = false) {
  const note = Object.assign(document.createElement("p"), { textContent: text.replaceAll("`", ""), className: isBad ? "bad" : "" });
  document.querySelector("#toasts").append(note);
  setTimeout(() => note.remove(), Math.max(isBad ? 10000 : 4000, 70 * text.length));
}

export function goTo(url, news) {
  if (news) sessionStorage.news = news;
  location.assign(url);
}

export function confirmed(question, button) {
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
  const { call: request, body, revision, confirm, done, outcome, then } = button.dataset;
  if (button.ariaBusy || button.ariaDisabled || (confirm && !(await confirmed(confirm, button)))) return;
  button.ariaBusy = "true";
  try {
    const answer = await call(...request.split(" "), { body, revision });
    if (request === "POST /sign-out") sessionStorage.clear(); // drafts are not for the next person
    const news = outcome ? outcomes[outcome](answer) : done;
    if (then) return goTo(then, news);
    toast(news);
    dispatchEvent(new CustomEvent("changed", { detail: { from: revision, to: answer?.revision } }));
  } catch (problem) {
    toast(problem.message, true);
  }
  await refresh();
  button.ariaBusy = null;
}

// The second click of a double click, and a key that is held down, are not a second request.
document.addEventListener("click", ({ target, detail }) => {
  const button = target.closest("[data-call]");
  if (button && detail < 2) press(button);
});
document.addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.target.closest("button") && event.preventDefault());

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

import { call } from "./api.js";
import { toast } from "./console.js";
import { refresh } from "./live.js";

const form = document.querySelector("#new-token");
const issued = document.querySelector("#issued");

function forgetSecret() {
  issued.hidden = true;
  issued.querySelector("code").textContent = "";
}

addEventListener("pagehide", forgetSecret); // or Back would show it again

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (form.ariaBusy) return; // a second request would be refused, and hide the first one's secret
  form.ariaBusy = "true";
  const body = JSON.stringify(Object.fromEntries(new FormData(form)));
  forgetSecret();
  try {
    const { name, token } = await call("POST", "/api/tokens", { body });
    issued.querySelector("strong").textContent = name;
    issued.querySelector("code").textContent = token;
  } catch (problem) {
    return toast(problem.message, true);
  } finally {
    form.ariaBusy = null;
  }
  issued.hidden = false;
  form.reset();
  refresh();
});

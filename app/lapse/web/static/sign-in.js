import { call, ownZone, showTimesIn } from "./api.js";

const form = document.querySelector("#sign-in");

async function signIn(token) {
  try {
    if (/[^ -~]/.test(token.trim())) throw new Error("A token has only Latin letters, digits and signs.");
    await call("POST", "/sign-in", { headers: { authorization: `Bearer ${token.trim()}` } });
  } catch (problem) {
    form.querySelector(".mistake").textContent = problem.message;
    return;
  }
  showTimesIn(ownZone);
  sessionStorage.signedInAgain = "true"; // so that the editor brings its draft back
  const next = new URLSearchParams(location.search).get("next") ?? "";
  location.replace(next.startsWith("/") ? location.origin + next : "/");
}

// A link carries its token in the fragment, which never reaches a server or its logs.
function signInFromLink() {
  const [, token] = location.hash.match(/^#token=(.+)/) ?? [];
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  signIn(decodeURIComponent(token));
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(form.elements.token.value);
});
addEventListener("hashchange", signInFromLink);
signInFromLink();

// Calling the API as the signed-in person.

export class Problem extends Error {
  constructor({ detail, status, errors = [] }) {
    super(detail);
    Object.assign(this, { status, errors });
  }
}

// `body` is JSON text. Parsing and rewriting it here would round a payload's long numbers.
export async function call(method, url, { body, revision, headers } = {}) {
  const response = await fetch(url, {
    method,
    body,
    headers: {
      "content-type": "application/json",
      "x-csrf-token": document.querySelector("meta[name=csrf-token]").content,
      ...(revision && { "if-match": `"${revision}"` }),
      ...headers,
    },
  }).catch(() => {
    throw new Problem({ detail: "Lapse cannot be reached. Try again." });
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  throw new Problem(answer ?? { detail: `The server answered ${response.status}.` });
}

export const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

export function showTimesIn(zone) {
  document.cookie = `lapse-zone=${zone}; path=/; max-age=31536000; samesite=lax`;
}

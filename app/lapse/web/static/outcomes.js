// What to tell the person, from what the API says it did. A button names one in [data-outcome].

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const sentences = (...parts) => parts.filter(Boolean).join(" ");
const outlook = (waitsFor) => (waitsFor.length ? `is queued, but cannot run yet. ${waitsFor.join(" ")}` : "will run now.");

export const outcomes = {
  retried: ({ retried, too_late, no_longer_due }) =>
    sentences(
      (retried || !(too_late || no_longer_due)) && `${count(retried, "firing")} will be tried again.`,
      too_late && `It is too late for ${count(too_late, "firing")}, kept as parked.`,
      no_longer_due && `${count(no_longer_due, "row")} no longer matched.`,
    ),
  discarded: ({ discarded }) => `Discarded ${count(discarded, "firing")}.`,
  queued: ({ queued, waits_for }) => `${queued.replace("schedule.", "")} ${outlook(waits_for)}`,
  groupQueued: ({ queued, waits_for }) => `Each of ${count(queued.length, "schedule")} ${outlook(waits_for)}`,
  groupPaused: ({ paused }) => `Paused ${count(paused.length, "schedule")}.`,
  groupResumed: ({ resumed, paused_singly: { length: singly } }) =>
    sentences(`Resumed ${count(resumed.length, "schedule")}.`, singly && `Left ${singly} that had been paused singly.`),
  lettersDiscarded: ({ discarded }) => `Discarded ${count(discarded, "dead letter")}.`,
  replayed: ({ read, passed_over, refused }) =>
    sentences(`Replayed ${count(read, "record")}.`, passed_over && `${passed_over} matched no condition.`, refused && `${refused} still cannot be used.`),
  undone: ({ restored, changed, failed, error, notes }) =>
    sentences(`Restored ${count(restored, "row")}.`, changed && `Left ${changed} that had changed since.`, failed && `PostgreSQL refused ${failed}: ${error}`, ...notes),
  backfillCancelled: ({ cancelled }) => `Cancelled the backfill, with ${count(cancelled, "slot")} to go.`,
};

import { Logger, run, runMigrations } from "graphile-worker";

const { env } = process;
const connectionString = env.BENCH_DATABASE_URL;
const update = `UPDATE coupon SET ${env.BENCH_EFFECT} WHERE id = $1`;

// The default logger prints a line for every job.
const logger = new Logger(() => (level, message) => {
  if (level === "error") console.error(message);
});

let handled = 0;

function count() {
  handled += 1;
}

async function updateRow(id, helpers) {
  await helpers.withPgClient((db) => db.query({ name: "update", text: update, values: [id] }));
}

if (process.argv[2] === "migrate") {
  await runMigrations({ connectionString, logger });
} else {
  const concurrentJobs = Number(env.BENCH_CONCURRENCY);
  await run({
    logger,
    noHandleSignals: true,
    taskList: { job: env.BENCH_EFFECT ? updateRow : count },
    preset: {
      worker: {
        connectionString,
        concurrentJobs,
        maxPoolSize: concurrentJobs + 1,
        pollInterval: Number(env.BENCH_POLL_MS),
        localQueue: { size: Number(env.BENCH_LOCAL_QUEUE) },
        completeJobBatchDelay: 0,
        failJobBatchDelay: 0,
      },
    },
  });
  process.on("SIGTERM", () => {
    console.log(`handled ${handled}`);
    process.exit();
  });
  console.log("ready");
}

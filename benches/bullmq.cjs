// BullMQ's scripts behind the guard: prints the jobs a second that are added and then done. Argument: the port.
const { Queue, Worker } = require("bullmq");

const JOBS = 3000;
const CONCURRENCY = 50;
const options = { connection: { host: "127.0.0.1", port: Number(process.argv[2]) } };

async function round(queue, jobs) {
  const add = async () => {
    for (let added = 0; added < jobs / CONCURRENCY; added++) {
      await queue.add("job", added, { removeOnComplete: true });
    }
  };
  await Promise.all(Array.from({ length: CONCURRENCY }, add));
  const worker = new Worker(queue.name, async () => {}, { ...options, concurrency: CONCURRENCY });
  let done = 0;
  await new Promise((resolve, reject) => {
    worker.on("completed", () => ++done === jobs && resolve()).on("error", reject);
  });
  await worker.close();
}

async function main() {
  const queue = new Queue("timed", options);
  await round(queue, JOBS / 6);
  const started = performance.now();
  await round(queue, JOBS);
  console.log((JOBS * 1000) / (performance.now() - started));
  await queue.close();
}

main();

// BullMQ: plain, delayed and retried jobs, and a flow over two queues. Arguments: the port, `before` to queue them or
// `after` to run them, and a prefix unless it is the default.
const assert = require("node:assert/strict");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const [port, phase, prefix] = process.argv.slice(2);
const options = { connection: { host: "127.0.0.1", port: Number(port) }, ...(prefix && { prefix }) };

async function double(job) {
  if (job.name === "flaky" && job.attemptsMade === 0) {
    throw new Error("try again");
  }
  return job.data * 2;
}

async function total(job) {
  return Object.values(await job.getChildrenValues()).reduce((sum, value) => sum + value);
}

async function before() {
  const [queue, flows] = [new Queue("doubles", options), new FlowProducer(options)];
  await queue.addBulk([
    { name: "plain", data: 1, opts: { jobId: "a" } },
    { name: "delayed", data: 2, opts: { jobId: "b", delay: 50 } },
    { name: "urgent", data: 3, opts: { jobId: "c", priority: 1 } },
    { name: "flaky", data: 4, opts: { jobId: "d", attempts: 2 } },
  ]);
  const children = [1, 2, 3].map((data) => ({ name: "part", queueName: "doubles", data }));
  await flows.add({ name: "whole", queueName: "totals", children, opts: { jobId: "whole" } });
  await Promise.all([flows.close(), queue.close()]);
}

async function after() {
  const [queue, totals] = [new Queue("doubles", options), new Queue("totals", options)];
  const events = ["doubles", "totals"].map((name) => new QueueEvents(name, { ...options, lastEventId: "0" }));
  await Promise.all(events.map((listener) => listener.waitUntilReady()));
  const workers = [new Worker("doubles", double, options), new Worker("totals", total, options)];

  const jobs = await Promise.all(["a", "b", "c", "d"].map((id) => queue.getJob(id)));
  assert.deepEqual(await Promise.all(jobs.map((job) => job.waitUntilFinished(events[0], 30_000))), [2, 4, 6, 8]);
  assert.equal(await (await totals.getJob("whole")).waitUntilFinished(events[1], 30_000), 12);
  assert.equal(await (await queue.add("late", 5)).waitUntilFinished(events[0], 30_000), 10);

  assert.equal(await queue.getCompletedCount(), 8);
  assert.equal((await queue.getWorkers()).length, 1);

  await Promise.all([...workers, ...events, totals, queue].map((part) => part.close()));
}

({ before, after })[phase]();

// BullMQ with its defaults: plain, delayed and retried jobs, and a flow over two queues. Argument: the port.
const assert = require("node:assert/strict");
const { FlowProducer, Queue, QueueEvents, Worker } = require("bullmq");

const options = { connection: { host: "127.0.0.1", port: Number(process.argv[2]) } };

async function double(job) {
  if (job.name === "flaky" && job.attemptsMade === 0) {
    throw new Error("try again");
  }
  return job.data * 2;
}

async function total(job) {
  return Object.values(await job.getChildrenValues()).reduce((sum, value) => sum + value);
}

async function main() {
  const queue = new Queue("doubles", options);
  const flows = new FlowProducer(options);
  const events = [new QueueEvents("doubles", options), new QueueEvents("totals", options)];
  await Promise.all(events.map((listener) => listener.waitUntilReady()));
  const workers = [new Worker("doubles", double, options), new Worker("totals", total, options)];

  const jobs = await queue.addBulk([
    { name: "plain", data: 1 },
    { name: "delayed", data: 2, opts: { delay: 50 } },
    { name: "urgent", data: 3, opts: { priority: 1 } },
    { name: "flaky", data: 4, opts: { attempts: 2 } },
  ]);
  assert.deepEqual(await Promise.all(jobs.map((job) => job.waitUntilFinished(events[0], 30_000))), [2, 4, 6, 8]);

  const children = [1, 2, 3].map((data) => ({ name: "part", queueName: "doubles", data }));
  const flow = await flows.add({ name: "whole", queueName: "totals", children });
  assert.equal(await flow.job.waitUntilFinished(events[1], 30_000), 12);

  assert.equal(await queue.getCompletedCount(), 7);
  assert.equal((await queue.getWorkers()).length, 1);

  await Promise.all([...workers, ...events, flows, queue].map((part) => part.close()));
}

main();

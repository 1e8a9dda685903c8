import { parentPort, workerData } from "node:worker_threads";
import { runJob } from "./job.js";

await runJob(workerData, (reply) => parentPort?.postMessage(reply));

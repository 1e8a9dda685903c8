import { runJob } from "./job.js";

self.onmessage = ({ data }) => runJob(data, (reply) => self.postMessage(reply));

// Runs exports in transformers.js. Arguments: where it is installed, and the jobs as JSON.
import { createRequire } from "node:module";

const { env, pipeline } = createRequire(`${process.argv[2]}/`)("@huggingface/transformers");
env.allowRemoteModels = false;

const results = [];
for (const [task, folder, ...input] of JSON.parse(process.argv[3])) {
  const run = await pipeline(task, folder, { dtype: "fp32" });
  const result = await run(...input);
  results.push(result.tolist?.() ?? result);
}
console.log(JSON.stringify(results));

// The timing worker for onnxruntime-web: a standalone module that needs only Node. It speaks as worker.py does.
// The runtime's files come over the link, so nothing is installed on the device.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { pathToFileURL } from "node:url";

const ROUNDS = 4;
const REFERENCE_SHARE = 0.2;
// A run this long fills the caches itself, so none is spent on that.
const LONG_RUN_MS = 40;
const BEAT_MS = 500;
const WARM_UP_SECONDS = 0.03;
const MOST_WARM_UPS = 3;
const NAP_MS = 20;
const MOST_NAPS = 1500;
const ARRAYS = { int64: BigInt64Array, int32: Int32Array, bool: Uint8Array, float32: Float32Array };

let ort;
let lastReply = 0;
const slots = new Map();

function send(reply) {
  const line = Buffer.from(`@tinysearch ${JSON.stringify(reply)}\n`);
  for (let sent = 0; sent < line.length;) sent += patiently(() => fs.writeSync(1, line, sent));
  lastReply = performance.now();
}

function beat() {
  if (performance.now() - lastReply > BEAT_MS) send({});
}

/** A pipe may be one that does not block. */
function patiently(transfer) {
  for (;;) {
    try {
      return transfer();
    } catch (error) {
      if (error.code !== "EAGAIN") process.exit(1);
      sleep(1);
    }
  }
}

function sleep(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

/** Waits until no other thread works, and says whether one did. */
function waitForCompiler() {
  for (let naps = 0; ; naps++) {
    const before = process.cpuUsage();
    sleep(NAP_MS);
    beat();
    const { user, system } = process.cpuUsage(before);
    if ((user + system) / 1000 < NAP_MS / 20 || naps === MOST_NAPS) return naps > 0;
  }
}

/** Requests and their payloads. Reading blocks, so that nothing else wakes during a timing. */
class Input {
  #held = Buffer.alloc(0);

  #fill(buffer, from) {
    return patiently(() => fs.readSync(0, buffer, from, buffer.length - from, null)) || process.exit(0);
  }

  line() {
    const parts = [];
    while (!this.#held.includes("\n")) {
      parts.push(this.#held);
      const chunk = Buffer.allocUnsafe(2 ** 16);
      this.#held = chunk.subarray(0, this.#fill(chunk, 0));
    }
    return Buffer.concat([...parts, this.bytes(this.#held.indexOf("\n") + 1)]).toString();
  }

  bytes(size) {
    const content = Buffer.allocUnsafeSlow(size);
    let filled = this.#held.copy(content);
    this.#held = this.#held.subarray(filled);
    while (filled < size) {
      filled += this.#fill(content, filled);
      beat();
    }
    return content;
  }
}

function tensor(type, values, shape) {
  return new ort.Tensor(type, ARRAYS[type].from(values, type === "int64" ? BigInt : Number), shape);
}

function randomBelow(limit) {
  let state = 1;
  return () => (state = (state * 48271) % 2147483647) % limit;
}

function input(name, { batch, seq_len: length, vocabulary }) {
  const filled = (value) => Array.from({ length: batch * length }, value);
  if (/mask/i.test(name)) return filled(() => 1);
  if (/type|segment/i.test(name)) return filled(() => 0);
  return filled(/position/i.test(name) ? (_, place) => place % length : randomBelow(vocabulary));
}

/** Every missing weight is copied from the start of one file. Small floats serve as integers too. */
function invent(missing) {
  const sizes = missing.map(([, type, shape]) => shape.reduce((a, b) => a * b, type.match(/\d+/)[0] / 8));
  const weights = new Float32Array(Math.ceil(Math.max(...sizes) / 4));
  const level = randomBelow(127);
  const pattern = Float32Array.from({ length: 65537 }, () => (level() - 63) / 2000);
  for (let at = 0; at < weights.length; at += pattern.length) weights.set(pattern.subarray(0, weights.length - at), at);
  return [{ path: "missing", data: new Uint8Array(weights.buffer) }];
}

/** A session with its inputs. */
class Loaded {
  lastMs = Infinity;

  static async from(model, request) {
    const loaded = new Loaded();
    const externalData = request.missing.length ? invent(request.missing) : undefined;
    loaded.session = await ort.InferenceSession.create(model, { logSeverityLevel: 3, externalData });
    loaded.request = request;
    await loaded.feed(request.seq_len);
    return loaded;
  }

  /** Makes inputs of this length, unless it has them, and warms up on them. */
  async feed(length) {
    if (length === this.length) return;
    const [request, shape] = [{ ...this.request, seq_len: length }, [this.request.batch, length]];
    this.length = 0;
    this.inputs = Object.fromEntries(
      this.session.inputMetadata.map(({ name, type }) => [name, tensor(type, input(name, request), shape)]),
    );
    await this.warmUp();
    this.length = length;
  }

  /** V8 optimises the code that runs often, in the background. Only the speed that it settles on is to be timed. */
  async warmUp() {
    for (let round = 0; round < MOST_WARM_UPS; round++) {
      await this.burst(WARM_UP_SECONDS, 1);
      if (!waitForCompiler()) return;
    }
  }

  async run() {
    beat();
    const start = performance.now();
    await this.session.run(this.inputs);
    return (this.lastMs = performance.now() - start);
  }

  /** Runs back to back, after one that only refills the caches. */
  async burst(seconds, minRuns) {
    if (this.lastMs < LONG_RUN_MS) await this.run();
    const samples = [];
    const end = performance.now() + 1000 * seconds;
    while (samples.length < minRuns || performance.now() < end) samples.push(await this.run());
    return samples;
  }

  async output(batch) {
    beat();
    const given = (rows) => tensor("int64", rows.flat(), [rows.length, rows[0].length]);
    const inputs = Object.fromEntries(this.session.inputNames.map((name) => [name, given(batch[name])]));
    const results = await this.session.run(inputs);
    const { data, dims } = results[this.session.outputNames[0]];
    if (!results.end_logits) return nested(data, dims);
    const ends = results.end_logits.data;
    return nested(Float32Array.from({ length: 2 * data.length }, (_, at) => (at % 2 ? ends : data)[at >> 1]), [...dims, 2]);
  }
}

function nested(data, [count, ...inner]) {
  if (!inner.length) return Array.from(data);
  const size = data.length / count;
  return Array.from({ length: count }, (_, row) => nested(data.subarray(row * size, (row + 1) * size), inner));
}

function textOf(file) {
  try {
    return fs.readFileSync(file, "utf8");
  } catch {
    return "";
  }
}

/** Within this process's affinity, and a container's quota in either version of cgroups. */
function usableCores() {
  const quotas = [["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]].map((files) => {
    const [quota, period] = files.flatMap((file) => textOf(`/sys/fs/cgroup/${file}`).trim().split(" "));
    return quota > 0 ? Math.ceil(quota / period) : Infinity;
  });
  return Math.min(os.availableParallelism(), ...quotas);
}

/** Loads the runtime from `content`, which holds its library, its glue and its WebAssembly, in that order. */
async function start({ sizes: [librarySize, glueSize], threads }, content) {
  // The library is built for a page, and would fetch its glue if that seemed to be of another origin.
  globalThis.location = { origin: "null" };
  let folder, glue;
  try {
    try {
      folder = fs.mkdtempSync(path.join(os.tmpdir(), "tinysearch-"));
      glue = pathToFileURL(path.join(folder, "glue.mjs"));
      fs.writeFileSync(glue, content.subarray(librarySize, librarySize + glueSize));
    } catch (error) {
      return { unwritable: `${os.tmpdir()} (${error.code})` };
    }
    ort = await import(`data:text/javascript;base64,${content.toString("base64", 0, librarySize)}`);
    const wasmBinary = new Uint8Array(content.subarray(librarySize + glueSize));
    Object.assign(ort.env.wasm, { numThreads: threads, wasmPaths: { mjs: glue.href }, wasmBinary });
    // Only a session starts the runtime and its threads, which must happen while they can read the glue.
    await ort.InferenceSession.create(new Uint8Array(1), { logSeverityLevel: 4 }).catch((error) => {
      if (!/create a session/.test(error.message)) throw error;
    });
  } finally {
    if (folder) fs.rmSync(folder, { recursive: true, force: true });
  }
  if (ort.env.wasm.numThreads !== threads) throw new Error(`It cannot start ${threads} threads.`);
  return { onnxruntime: ort.env.versions.web };
}

async function time({ seconds, min_runs: minRuns, paired, seq_len: length }) {
  await slots.get("graph").feed(length);
  const [samples, referenceSamples, rounds] = [[], [], Math.min(ROUNDS, minRuns)];
  for (let round = 0; round < rounds; round++) {
    waitForCompiler();
    samples.push(await slots.get("graph").burst(seconds / rounds, Math.ceil(minRuns / rounds)));
    if (paired) referenceSamples.push(await slots.get("reference").burst((seconds / rounds) * REFERENCE_SHARE, 2));
  }
  return { samples: samples.flat(), reference_samples: referenceSamples.flat() };
}

async function answer(request, payload) {
  if (request.do === "start") return start(request, payload);
  if (request.do === "load") {
    await slots.get(request.slot)?.session.release();
    slots.delete(request.slot);
    slots.set(request.slot, await Loaded.from(payload, request));
    return { loaded: true };
  }
  if (request.do === "run") {
    const outputs = [];
    for (const batch of request.batches) outputs.push(await slots.get("graph").output(batch));
    return { outputs };
  }
  if (request.do === "memory") {
    const kilobytes = textOf("/proc/self/status").match(/VmHWM:\s*(\d+)/);
    return { peak_bytes: kilobytes && kilobytes[1] * 1024 };
  }
  return time(request);
}

send({ processor: os.cpus()[0]?.model.trim() || os.arch(), node: process.versions.node, cores: usableCores() });
for (const link = new Input(); ;) {
  const request = JSON.parse(link.line());
  const reply = answer(request, link.bytes(request.bytes));
  send(await reply.catch((error) => ({ error: String(error.message ?? error) })));
}

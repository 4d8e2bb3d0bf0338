// An export, loaded in a browser. `(await load()).predict(text)` answers as `tinysearch.load(folder).predict` does.

import { ANSWERS } from "./answers.js";
import { download, LoadError, Watch } from "./downloads.js";
import { explain } from "./explanation.js";
import * as ort from "./onnxruntime.js";
import { tokenizerFor } from "./tokens.js";
import { cut, numbered, sliding } from "./windows.js";

const CURE = "Copy the whole folder again, or repeat `tinysearch export --format web --overwrite`.";
// As in the export's own check of a device. Rounding differs between int8 kernels by far less.
const [SHARE_OF_SPREAD, LEAST_TOLERANCE] = [0.05, 1e-3];
const MOST_BUSY_MS = 50;
// Only these kinds of character are changed or grouped by tokenizers.
const WORD_CHARACTER = /[\p{L}\p{M}\p{N}]/u;

// Each address is spelt out, since that is how a bundler finds the files that it must copy.
const BESIDE = {
  "model.onnx": new URL("../model.onnx", import.meta.url),
  "tinysearch.json": new URL("../tinysearch.json", import.meta.url),
  "tokenizer.json": new URL("../tokenizer.json", import.meta.url),
  "web/settings.json": new URL("./settings.json", import.meta.url),
  "web/onnxruntime.wasm": new URL("./onnxruntime.wasm", import.meta.url),
  "web/onnxruntime-glue.js": new URL("./onnxruntime-glue.js", import.meta.url),
};
const rowsOf = (data, width) =>
  Array.from({ length: data.length / width }, (_, at) => data.slice(at * width, (at + 1) * width));

/** A document's fields as one text, as in Python's `join_fields`. They come by name, or all in order. */
export function joined(given, names) {
  if (typeof given === "string" || given?.length === 1) return given;
  const values = Array.isArray(given) ? given : names.map((name) => given?.[name]);
  const present = values.filter((value) => value !== undefined && value !== null);
  if (values.length !== names.length || !present.length || present.some((value) => typeof value !== "string")) {
    throw new Error(`This model reads a document. Give text in at least one of ${names.join(", ")}, or the whole text.`);
  }
  return present
    .map((value) => value.trim())
    .filter(Boolean)
    .join("\n");
}

/** Whether the file is the one that was exported. Browsers hash only on localhost and over HTTPS. */
async function isIntact(content, digest) {
  if (!crypto.subtle) return true;
  const hash = new Uint8Array(await crypto.subtle.digest("SHA-256", content));
  return Array.from(hash, (byte) => byte.toString(16).padStart(2, "0")).join("") === digest;
}

function parsed(content, name) {
  try {
    return JSON.parse(new TextDecoder().decode(content));
  } catch {
    throw damaged(name);
  }
}

const damaged = (name) =>
  new LoadError(
    "The model's files arrived damaged. Try again, or tell this site's owner.",
    `${name} is not the file that was exported. ${CURE}`,
  );

/** Loads the export whose folder is at `address`, or else this one. `onProgress` gets `{ loaded, total }` in bytes. */
export async function load(address, { onProgress = () => {} } = {}) {
  const folder = address && new URL(String(address).replace(/\/?$/, "/"), globalThis.document?.baseURI ?? location.href);
  const [urlOf, watch] = [(name) => (folder ? new URL(name, folder) : BESIDE[name]), new Watch()];
  const [manifest, settings] = await Promise.all(
    ["tinysearch.json", "web/settings.json"].map(async (name) => parsed(await download(urlOf(name), watch), name)),
  );
  // A server that compresses a file does not say how large it is.
  const progress = { loaded: 0, total: Object.values(settings.sizes).reduce((a, b) => a + b) };
  const count = (bytes) => onProgress({ ...progress, loaded: Math.min((progress.loaded += bytes), progress.total) });
  const names = ["model.onnx", "web/onnxruntime.wasm", "tokenizer.json"];
  count(0);
  // The runtime would fetch its glue unwatched, so that is brought into the browser's cache first.
  const [graph, wasmBinary, vocabulary] = await Promise.all([
    ...names.map((name) => download(urlOf(name), watch, count)),
    download(urlOf("web/onnxruntime-glue.js"), watch),
  ]);
  watch.end();
  if (graph.length !== manifest.size_bytes || !(await isIntact(graph, manifest.digests["model.onnx"]))) {
    throw damaged("model.onnx");
  }
  if (wasmBinary.length !== settings.sizes[names[1]]) throw damaged(names[1]);
  // Git on Windows puts a carriage return at the end of a line, which changes no token.
  const asExported = vocabulary.filter((byte) => byte !== 13);
  if (!(await isIntact(asExported, manifest.digests["tokenizer.json"]))) throw damaged("tokenizer.json");
  const tokenizer = parsed(vocabulary, "tokenizer.json");
  // Threads share memory, which browsers allow only to a page that its server isolates.
  const threads = globalThis.crossOriginIsolated ? manifest.serving.threads : 1;
  Object.assign(ort.env.wasm, {
    numThreads: threads,
    wasmPaths: { mjs: urlOf("web/onnxruntime-glue.js").href },
    wasmBinary,
  });
  const session = await ort.InferenceSession.create(graph, { logSeverityLevel: 3 });
  const model = new Model(manifest, tokenizer, settings, session, threads);
  await model.check(settings.checks);
  return model;
}

class Model {
  /** Each way in which answers here may differ from Python's. */
  warnings = [];
  #session;
  #tokenize;
  #template;
  #direction;
  #unknown;
  #queue = Promise.resolve();

  constructor(manifest, tokenizer, settings, session, threads) {
    const classes = Object.fromEntries(
      Object.entries(settings.classes).map(([name, each]) => [name, new RegExp(each, "u")]),
    );
    Object.assign(this, { manifest, threads, about: settings.about });
    this.#session = session;
    this.#tokenize = tokenizerFor(tokenizer, classes);
    this.#template = settings.template;
    this.#direction = tokenizer.truncation?.direction;
    this.#unknown = classes.unassigned;
  }

  /** The answer for a text, a pair as an array, or a document's fields. An embedder reads a query or a passage. */
  async predict(texts, options) {
    return (await this.read(texts, options)).answer;
  }

  /** The words that moved the answer most, with Python's fields. It gives none once `isStale()` is true. */
  async explain(texts, { words = 10, isStale = () => false } = {}) {
    const { columns, goal } = this.manifest;
    const row = [columns.fields.length ? joined(texts, columns.fields) : texts].flat();
    await this.predict(row);
    return explain(row, goal.task, (rest) => this.predict(rest), words, isStale);
  }

  /** The answer, with its tokens and windows counted, its times in milliseconds, and any warnings about this text. */
  read(texts, { role = "query" } = {}) {
    // A session runs one batch at a time.
    const { fields } = this.manifest.columns;
    const reading = this.#queue.then(() => this.#read([fields.length ? joined(texts, fields) : texts].flat(), role));
    this.#queue = reading.catch(() => {});
    return reading;
  }

  /** Compares this browser's tokens and outputs with those that Python gave when it exported. */
  async check({ rows, outputs }) {
    const windows = rows.map(({ texts }) => this.#windows(texts).windows);
    const describe = (token) => (token.number ? [token.id, token.start, token.end] : [token.id]);
    const ours = windows.map((row) => row.map((window) => window.map(describe)));
    if (JSON.stringify(ours) !== JSON.stringify(rows.map((row) => row.windows))) {
      this.warnings.push("This browser splits a test text differently from Python, so some answers may differ.");
      return;
    }
    const found = (await this.#run([windows[0][0]])).flat(2);
    const mean = (values) => values.reduce((a, b) => a + b) / values.length;
    const centre = mean(outputs);
    const spread = Math.sqrt(mean(outputs.map((value) => (value - centre) ** 2))) || Math.abs(centre);
    const difference = mean(outputs.map((value, at) => Math.abs(value - found[at])));
    if (!(difference <= SHARE_OF_SPREAD * Math.max(spread, 1) + LEAST_TOLERANCE)) {
      this.warnings.push(
        `This browser's outputs for a test text are off by ${difference.toPrecision(2)} from Python's.`,
      );
    }
  }

  async #read(texts, role) {
    const { goal, columns, max_length: limit, serving } = this.manifest;
    if (texts.length !== columns.text.length || texts.some((text) => typeof text !== "string")) {
      throw new Error(`This model reads ${columns.text.length === 2 ? "a pair of texts" : "one text"} at a time.`);
    }
    if (texts.some((text) => /\p{Cs}/u.test(text))) throw new Error("The text is not valid Unicode. Type it again.");
    if (role !== "query" && role !== "passage") throw new Error(`The role is query or passage, not ${role}.`);

    const began = performance.now();
    const { windows, isCut, chars } = this.#windows(goal.prefixes[role] ? [goal.prefixes[role] + texts[0]] : texts);
    const outputs = [];
    let [modelMs, restedMs, rested] = [0, 0, performance.now()];
    for (let at = 0; at < windows.length; at += serving.batch) {
      // A long text must not freeze the page.
      if (performance.now() - rested > MOST_BUSY_MS) {
        const paused = performance.now();
        await new Promise((resolve) => setTimeout(resolve));
        restedMs += (rested = performance.now()) - paused;
      }
      const start = performance.now();
      outputs.push(...(await this.#run(windows.slice(at, at + serving.batch))));
      modelMs += performance.now() - start;
    }
    const answer = ANSWERS[goal.task]({ goal, outputs, windows, chars });
    const totalMs = performance.now() - began - restedMs;

    const warnings = isCut ? [`The model reads ${limit} tokens at a time, so part of this text was not read.`] : [];
    const novel = [...texts.join("")].find(
      (char) => char > "\x7f" && this.#unknown.test(char) && WORD_CHARACTER.test(char),
    );
    if (novel) warnings.push(`The character ${novel} is new to Unicode, so Python may read this text differently.`);
    return { answer, tokens: windows.flat().length, windows: windows.length, modelMs, totalMs, warnings };
  }

  #windows(texts) {
    const { goal, max_length: limit } = this.manifest;
    const [tokens, chars] = [texts.map((text) => this.#tokenize(text)), [...texts.at(-1)]];
    if (goal.task === "tagging" || goal.task === "qa") tokens.push(numbered(tokens.pop(), chars));
    return { chars, ...(goal.windows ? sliding : cut)(this.#template, tokens, limit, this.#direction) };
  }

  /** For each window of one length, its outputs, or each of its tokens'. A span's start and end are side by side. */
  async #run(windows) {
    const columns = {
      input_ids: (token) => token.id,
      attention_mask: () => 1,
      token_type_ids: (token) => token.segment,
    };
    const shape = [windows.length, windows[0].length];
    const input = (name) => BigInt64Array.from(windows.flat(), (token) => BigInt(columns[name](token)));
    const { inputNames, outputNames } = this.#session;
    const inputs = Object.fromEntries(inputNames.map((name) => [name, new ort.Tensor("int64", input(name), shape)]));
    const isSpan = outputNames[0] === "start_logits";
    const results = await this.#session.run(inputs, outputNames.slice(0, isSpan ? 2 : 1));
    const { data, dims } = results[outputNames[0]];
    if (isSpan)
      return rowsOf(
        Array.from(data, (start, at) => [start, results.end_logits.data[at]]),
        shape[1],
      );
    const rows = rowsOf(Array.from(data), dims.at(-1));
    return dims.length === 3 ? rowsOf(rows, shape[1]) : rows;
  }
}

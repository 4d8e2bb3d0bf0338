// The page: it answers again whenever the text changes.

import { EXPLAINED } from "./explanation.js";
import { joined, load } from "./model.js";
import { element, explained, VIEWS } from "./views.js";

const part = (id) => document.getElementById(id);
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
// Browsers round their clock to a tenth of a millisecond, or more.
const duration = (ms) => (ms < 0.05 ? "under 0.1 ms" : `${ms.toFixed(ms < 100 ? 1 : 0)} ms`);

function warn(warnings) {
  part("warnings").replaceChildren(...[...new Set(warnings)].map((text) => element("li", "", text)));
}

function fieldNames({ goal, columns }) {
  if (goal.task === "embedding") return ["Text", "A text to compare it with, if you like"];
  if (columns.fields.length) return columns.fields.map((name) => (/^\d+$/.test(name) ? `Column ${name}` : name));
  if (columns.text.length === 1) return ["Text"];
  if (goal.task === "qa") return ["Question", "Context"];
  return columns.text.every((name) => /^\d+$/.test(name)) ? ["First text", "Second text"] : columns.text;
}

function facts({ manifest, threads, about }) {
  const { serving, precision } = manifest;
  const measured = manifest.devices[0].measured_ms;
  const lines = [
    `${precision}, ${(manifest.size_bytes / 1e6).toPrecision(3)} MB. Test ${manifest.metric} ${manifest.score.toFixed(3)}.`,
  ];
  if (measured !== null) {
    const settings = `batch ${serving.batch}, ${serving.seq_len} tokens, ${counted(serving.threads, "thread")}`;
    lines.push(`At export it measured ${measured.toPrecision(3)} ms on ${serving.device} (${settings}).`);
  }
  if (threads < serving.threads) lines.push("It has 1 thread here, since this page's server does not isolate it.");
  if (about.parity) lines.push(about.parity);
  return lines.join(" ");
}

async function show(model, texts, role) {
  const { goal } = model.manifest;
  const isEmbedder = goal.task === "embedding";
  const reading = await model.read(isEmbedder ? texts[0] : texts, { role });
  const other = isEmbedder && texts[1].trim() ? await model.read(texts[1], { role: "passage" }) : null;
  const answer = { ...reading.answer, other: other?.answer.embedding };
  const wasOpen = part("answer").querySelector("details")?.open;
  part("answer").replaceChildren(...VIEWS[goal.task](answer, texts, goal));
  part("answer").querySelector("details")?.toggleAttribute("open", Boolean(wasOpen));
  const windows = reading.windows > 1 ? ` in ${reading.windows} windows` : "";
  part("time").replaceChildren(
    element("strong", "", duration(reading.modelMs)),
    ` in the model, for ${counted(reading.tokens, "token")}${windows}; ${duration(reading.totalMs)} in all`,
  );
  return [...reading.warnings, ...(other?.warnings ?? [])];
}

/** A document needs any of its fields, and an embedder its first text. A pair needs both. */
function isFilled(texts, { goal, columns }) {
  const filled = texts.map((text) => text.trim() !== "");
  return goal.task === "embedding" ? filled[0] : columns.fields.length ? filled.some(Boolean) : filled.every(Boolean);
}

/** Resolves once the browser has drawn the page, which it cannot do while the model runs. */
const drawn = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));

function listen(model, fields) {
  let [isBusy, isStale] = [false, false];
  const results = ["answer", "time"].map(part);
  const dim = (is) => results.forEach((each) => each.setAttribute("aria-busy", is));
  const clear = () => results.forEach((each) => each.replaceChildren());
  part("form").addEventListener("input", async () => {
    isStale = true;
    if (isBusy) return;
    for (isBusy = true; isStale; dim(false)) {
      dim(true);
      part("words").replaceChildren();
      await drawn();
      isStale = false;
      const texts = fields.map((field) => field.value);
      const hasText = isFilled(texts, model.manifest);
      try {
        if (!hasText) clear();
        warn([...model.warnings, ...(hasText ? await show(model, texts, part("role").value) : [])]);
        if (part("explain").checked && hasText && !isStale) {
          dim(false);
          const { fields: names } = model.manifest.columns;
          const words = await model.explain(texts, { isStale: () => isStale });
          part("words").replaceChildren(...explained(words, [names.length ? joined(texts, names) : texts].flat()));
        }
      } catch (error) {
        clear();
        warn([...model.warnings, String(error.message ?? error)]);
      }
    }
    isBusy = false;
  });
}

export async function start(onProgress) {
  const model = await load(undefined, { onProgress });
  const [{ goal }, { title, purpose, example }] = [model.manifest, model.about];
  const fields = fieldNames(model.manifest).map((name, at) => {
    const field = Object.assign(element("textarea", ""), { rows: goal.task === "qa" ? [2, 7][at] : 4, dir: "auto" });
    part("fields").append(element("label", "", name, field));
    return field;
  });
  document.title = part("title").textContent = title;
  part("purpose").textContent = purpose;
  part("roles").hidden = !Object.keys(goal.prefixes).length;
  part("explaining").hidden = !(goal.task in EXPLAINED);
  part("facts").textContent = facts(model);
  part("status").textContent = "It answers as you type. Your text stays in this browser.";
  part("example").hidden = false;
  part("example").addEventListener("click", () => {
    fields.forEach((field, at) => (field.value = example[at] ?? ""));
    part("form").dispatchEvent(new Event("input"));
  });
  warn(model.warnings);
  listen(model, fields);
  fields[0].focus();
}

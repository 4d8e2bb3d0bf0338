// Each task's answer as elements. Strings become text nodes, so no text or label is ever read as HTML.

import { partsOf } from "./answers.js";

const SHOWN_CLASSES = 5;

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  for (const child of children) made.append(child);
  return made;
}

const headline = (text) => element("p", "headline", text);
const remark = (text) => element("p", "remark", text);
const chance = (value) => value.toFixed(4);
const folded = (summary, content) => element("details", "", element("summary", "", summary), content);

function bars(scores, chosen) {
  const rows = Object.entries(scores)
    .sort((a, b) => b[1] - a[1])
    .map(([name, value]) => {
      const bar = element("span", "bar");
      bar.style.width = `${100 * value}%`;
      const cells = [element("span", "name", name), element("span", "number", chance(value)), bar];
      return element("li", chosen.includes(name) ? "chosen" : "", ...cells);
    });
  const [first, rest] = [rows.slice(0, SHOWN_CLASSES), rows.slice(SHOWN_CLASSES)];
  const list = (items) => element("ol", "bars", ...items);
  return [list(first), ...(rest.length ? [folded(`${rest.length} more`, list(rest))] : [])];
}

function marked(text, spans, kinds = []) {
  const [chars, passage] = [[...text], element("p", "passage")];
  let done = 0;
  for (const { start, end, label, score } of spans) {
    const mark = element("mark", "", chars.slice(start, end).join(""));
    if (label) {
      mark.append(element("small", "", `${label} ${score.toFixed(2)}`));
      mark.className = "entity";
      // Steps of the golden angle keep any number of hues apart.
      mark.style.setProperty("--hue", (210 + 137.5 * kinds.indexOf(label)) % 360);
    }
    passage.append(chars.slice(done, start).join(""), mark);
    done = end;
  }
  passage.append(chars.slice(done).join(""));
  return passage;
}

function classification({ label, probabilities }, _, goal) {
  const notes = [];
  if (label === null) notes.push(remark(`A label needs a probability of ${chance(goal.reject_below)}.`));
  else if (goal.cutoff) {
    const [negative, threshold] = [goal.classes[goal.negative], chance(goal.cutoff.thresholds[0])];
    notes.push(remark(`It is ${negative} unless the rest reach ${threshold}.`));
  }
  return [headline(label ?? "No label"), ...notes, ...bars(probabilities, [label])];
}

function multilabel({ labels, scores }) {
  return [headline(labels === null ? "Not sure enough" : labels.join(", ") || "No label"), ...bars(scores, labels ?? [])];
}

const score = (answer) => [headline(String(Number(answer.score.toPrecision(6))))];

function tagging({ spans }, [text], { classes }) {
  const kinds = [...new Set(classes.map((tag) => partsOf(tag)[1]))].filter(Boolean);
  const count = `${spans.length || "No"} ${spans.length === 1 ? "entity" : "entities"}`;
  return [headline(count), marked(text, spans, kinds)];
}

function qa(found, [, context]) {
  const probability = remark(`Probability ${chance(found.score)}`);
  return found.answer
    ? [headline(found.answer), probability, marked(context, [found])]
    : [headline("No answer"), probability];
}

function embedding({ embedding: vector, other }) {
  const numbers = element("p", "vector", vector.map((value) => value.toFixed(4)).join(" "));
  if (!other) return [headline(`A vector of ${vector.length} numbers`), numbers];
  const dot = vector.reduce((total, value, at) => total + value * other[at], 0);
  const cosine = dot / (Math.hypot(...vector) * Math.hypot(...other) || 1);
  return [headline(`Cosine similarity ${chance(cosine)}`), folded("The first text's vector", numbers)];
}

/** For each label, the texts with the words for it and against it marked, as strongly as they weigh. */
export function explained(words, texts) {
  return [...new Set(words.map((word) => word.label))].flatMap((label) => {
    const own = words.filter((word) => word.label === label);
    const passages = texts.map((text, part) => {
      const spans = own.filter((word) => word.part === part).sort((a, b) => a.start - b.start);
      const passage = marked(
        text,
        spans.map(({ start, end }) => ({ start, end })),
      );
      passage.querySelectorAll("mark").forEach((mark, at) => {
        const { weight } = spans[at];
        Object.assign(mark, { className: weight > 0 ? "for" : "against", title: weight.toPrecision(3) });
        mark.style.setProperty("--strength", Math.abs(weight / own[0].weight));
      });
      return passage;
    });
    return [remark(`Green words speak for ${label ?? "a higher score"}, and red, underlined ones against.`), ...passages];
  });
}

/** Each takes the answer, the texts and the goal. */
export const VIEWS = { classification, multilabel, regression: score, ranking: score, tagging, qa, embedding };

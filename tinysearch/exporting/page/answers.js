// The model's outputs as each task's answer, with the fields that `tinysearch.load(folder).predict` gives.

import { lettersOf, runs } from "./normalizers.js";
import { BLANK, merged } from "./windows.js";

const MOST_ANSWER_TOKENS = 30;
// Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
const UNSPACED = "\\u0e00-\\u109f\\u1780-\\u17ff\\u3040-\\u9fff\\uf900-\\ufaff\\uff66-\\uff9f\\u{20000}-\\u{3ffff}";
const IS_UNSPACED = new RegExp(`[${UNSPACED}]`, "u");
const [LETTER, MARK] = [`(?![${UNSPACED}])[\\p{L}\\p{N}_]`, "(?![\\u{1f000}-\\u{10ffff}])\\p{M}"];
export const WORD = new RegExp(`${LETTER}(?:${LETTER}|${MARK}|[\\u200c\\u200d])*|[^${BLANK}](?:${MARK})*`, "gu");

const sum = (values) => values.reduce((a, b) => a + b, 0);
const argmax = (values) => values.reduce((best, value, at) => (value > values[best] ? at : best), 0);
const sigmoid = (logit) => 1 / (1 + Math.exp(-logit));
const cooled = (goal, logits) => logits.map((logit) => logit / (goal.cutoff?.temperature ?? 1));
const isSure = (goal, chance) => chance >= (goal.reject_below ?? 0) * (1 - 1e-6);
const highest = (outputs) => outputs.reduce((a, b) => a.map((value, at) => Math.max(value, b[at])));

function softmax(logits) {
  const top = logits[argmax(logits)];
  const raised = logits.map((logit) => Math.exp(logit - top));
  const total = sum(raised);
  return raised.map((each) => each / total);
}

function classification({ goal, outputs }) {
  const found = (chances) => sum(chances.filter((_, at) => at !== goal.negative));
  const each = outputs.map((logits) => softmax(cooled(goal, logits)));
  const window = argmax(each.map(found));
  const [logits, chances] = [outputs[window], each[window]];
  let chosen = argmax(logits);
  if (goal.cutoff) {
    const other = argmax(logits.with(goal.negative, -Infinity));
    chosen = found(chances) >= goal.cutoff.thresholds[0] ? other : goal.negative;
  }
  return {
    label: isSure(goal, chances[chosen]) ? goal.classes[chosen] : null,
    score: chances[chosen],
    probabilities: Object.fromEntries(goal.classes.map((name, at) => [name, chances[at]]).sort((a, b) => b[1] - a[1])),
  };
}

function multilabel({ goal, outputs }) {
  const chances = cooled(goal, highest(outputs)).map(sigmoid);
  const found = chances.map((chance, at) => chance >= (goal.cutoff?.thresholds[at] ?? 0.5));
  const sureness = chances.reduce((product, chance, at) => product * (found[at] ? chance : 1 - chance), 1);
  return {
    labels: isSure(goal, sureness) ? goal.classes.filter((_, at) => found[at]) : null,
    scores: Object.fromEntries(goal.classes.map((name, at) => [name, chances[at]])),
  };
}

function score({ goal, outputs }) {
  const [value] = highest(outputs);
  return { score: goal.sigmoid ? sigmoid(value) : value };
}

/** The text's words, each with the first token that ends after its start. No token is split between two. */
function wordsOf(chars, tokens) {
  const words = [];
  let at = 0;
  for (const { letters } of runs(lettersOf(chars.join("")), WORD).filter((run) => run.match)) {
    const [start, end] = [letters[0].start, letters.at(-1).end];
    while (at < tokens.length - 1 && tokens[at].end <= start) at++;
    if (words.length && tokens[at].start < words.at(-1).end && start < tokens[at].end) words.at(-1).end = end;
    else words.push({ start, end, token: tokens[at] });
  }
  return words;
}

export function partsOf(tag) {
  const match = /^([BIESLU])[-_]([^\n]+)$/.exec(tag);
  if (match) return match.slice(1);
  return tag === "O" ? ["O", null] : tag === "B" || tag === "I" ? [tag, "entity"] : ["I", tag];
}

/** Each entity's kind, first word and last word, in any of the IO, IOB, BIOES and BILOU schemes. */
function* entities(tags) {
  let [kind, first] = [null, 0];
  for (const [place, tag] of [...tags, "O"].entries()) {
    const [prefix, name] = partsOf(tag);
    if (kind && (name !== kind || "BSU".includes(prefix))) {
      yield [kind, first, place - 1];
      kind = null;
    }
    if (name && !kind) [kind, first] = [name, place];
    if (kind && "ESLU".includes(prefix)) {
      yield [kind, first, place];
      kind = null;
    }
  }
}

/**
 * Each word's class in the likeliest valid sequence. A word that `isAttached` to the one before may repeat its tag.
 * An I- tag may begin an entity in IO and IOB1, so nothing is forbidden unless the scheme is known to be another.
 */
export function validTags({ classes, strict_tags }, logits, isAttached) {
  const [parts, outside] = [[...classes.map(partsOf), ["O", null]], classes.length];
  const kinds = (prefixes) => new Set(parts.filter(([prefix]) => prefixes.includes(prefix)).map(([, kind]) => kind));
  const [begun, ended, single] = ["B", "EL", "SU"].map(kinds);
  const isBioes = ended.size && single.size;
  const allows = (first, second, attached) => {
    const [[before, old], [after, kind]] = [parts[first], parts[second]];
    const [isOpen, goesOn] = ["BI".includes(before), "IEL".includes(after)];
    if (goesOn && old === kind && (isOpen || (attached && first === second))) return true;
    return !(goesOn && begun.has(kind)) && !(isBioes && isOpen && ended.has(old));
  };
  const best = logits.map(argmax);
  if (!(isBioes || strict_tags) || classes.some((tag) => partsOf(tag)[1] === tag)) return best;
  if ([...best, outside].every((tag, at) => allows(best[at - 1] ?? outside, tag, isAttached[at]))) return best;
  let totals = logits[0].map((logit, tag) => (allows(outside, tag) ? logit : -Infinity));
  const reaching = (tag, attached) => totals.map((total, from) => (allows(from, tag, attached) ? total : -Infinity));
  const sources = logits.slice(1).map((row, at) => {
    const ways = row.map((_, tag) => reaching(tag, isAttached[at + 1]));
    totals = ways.map((each, tag) => Math.max(...each) + row[tag]);
    return ways.map(argmax);
  });
  const path = [argmax(reaching(outside))];
  for (const source of sources.reverse()) path.push(source[path.at(-1)]);
  return path.reverse();
}

function tagging({ goal, outputs, windows, chars }) {
  const tokens = merged(windows, outputs).slice(1);
  const words = tokens.length ? wordsOf(chars, tokens) : [];
  const logits = words.map((word) => word.token.logits);
  const isAttached = words.map((word, at) => words[at - 1]?.end === word.start);
  const chosen = validTags(goal, logits, isAttached);
  const [tags, chances] = [chosen.map((tag) => goal.classes[tag]), chosen.map((tag, at) => softmax(logits[at])[tag])];
  const found = [];
  for (let [kind, first, last] of entities(tags)) {
    // The pieces of a word such as "U.S." repeat its tag, even one that ends an entity.
    const isPiece = isAttached[first] && !IS_UNSPACED.test(chars[words[first].start]);
    if (isPiece && found.length && tags[first - 1] === tags[first] && partsOf(tags[first])[0] !== "B") {
      first = found.pop()[1];
    }
    found.push([kind, first, last]);
  }
  const spans = found.map(([label, first, last]) => {
    const [start, end] = [words[first].start, words[last].end];
    const best = chances.slice(first, last + 1);
    return { label, score: sum(best) / best.length, start, end, text: chars.slice(start, end).join("") };
  });
  return { spans };
}

function qa({ goal, outputs, windows, chars }) {
  const lines = merged(windows, outputs);
  const [starts, ends] = [0, 1].map((side) => softmax(lines.map((line) => line.logits[side])));
  const nothing = { answer: "", score: starts[0] * ends[0], start: 0, end: 0 };
  let [score, start, end] = [-1, 0, 0];
  for (let first = 1; first < lines.length; first++) {
    for (let last = first; last < Math.min(first + MOST_ANSWER_TOKENS, lines.length); last++) {
      const chance = starts[first] * ends[last];
      if (chance > score) [score, start, end] = [chance, lines[first].start, lines[last].end];
    }
  }
  if (score < 0 || (goal.abstains && nothing.score > score)) return nothing;
  // Scripts from Thai on are written without spaces, so a span may end anywhere.
  const isLetter = (char = "") => /\p{L}/u.test(char) && char < "\u0e00";
  const splitsAWord = (place) => isLetter(chars[place - 1]) && isLetter(chars[place]);
  while (splitsAWord(start)) start--;
  while (splitsAWord(end)) end++;
  return { answer: chars.slice(start, end).join(""), score, start, end };
}

const embedding = ({ outputs }) => ({ embedding: highest(outputs) });

/** Each takes the goal, the row's windows, each window's outputs, and the last text's characters. */
export const ANSWERS = { classification, multilabel, regression: score, ranking: score, tagging, qa, embedding };

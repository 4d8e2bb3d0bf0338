// Which words moved an answer, as in Python's `explanation.py`: each is left out in turn, and the model reads the rest.

import { WORD } from "./answers.js";
import { lettersOf, runs as matching } from "./normalizers.js";

const [MOST_RUNS, KEPT_RUNS] = [240, 24];

const logOdds = (chance, rest) => Math.log(chance + 1e-300) - Math.log(rest + 1e-300);
const likeliest = (chances) => Object.keys(chances).reduce((a, b) => (chances[b] > chances[a] ? b : a));
const scorer = { claims: () => [null], support: ({ score }) => score };

/** For each task that can be explained: what an answer claims, and how strongly another answer supports that. */
export const EXPLAINED = {
  classification: {
    claims: ({ label, probabilities }) => [label ?? likeliest(probabilities)],
    support: ({ probabilities }, label) =>
      logOdds(
        probabilities[label],
        Object.entries(probabilities).reduce((total, [name, chance]) => total + (name === label ? 0 : chance), 0),
      ),
  },
  multilabel: {
    claims: ({ labels, scores }) => (labels?.length ? labels : [likeliest(scores)]),
    support: ({ scores }, label) => logOdds(scores[label], 1 - scores[label]),
  },
  regression: scorer,
  ranking: scorer,
};

function split(run, count) {
  const [size, longer] = [Math.floor(run.length / count), run.length % count];
  const start = (at) => at * size + Math.min(at, longer);
  return Array.from({ length: count }, (_, at) => run.slice(start(at), start(at + 1)));
}

function without(row, places) {
  return row.map((chars, part) => {
    const own = places.filter((place) => place.part === part);
    if (!own.length) return chars.join("");
    const after = chars.slice(own.at(-1).end).join("");
    let before = chars.slice(0, own[0].start).join("");
    if (!after || after[0] === " ") before = before.replace(/ $/, "");
    return before ? before + after : after.replace(/^ /, "");
  });
}

/** The words of most weight, for or against, for each thing that the answer says. It gives up once `isStale()`. */
export async function explain(texts, task, predict, count, isStale) {
  if (!(task in EXPLAINED)) throw new Error(`Only labels and scores can be explained, and this model is for ${task}.`);
  const [{ claims, support }, row] = [EXPLAINED[task], texts.map((text) => [...text])];
  const places = texts.flatMap((text, part) =>
    matching(lettersOf(text), WORD)
      .filter((run) => run.match)
      .map(({ letters }) => ({ part, start: letters[0].start, end: letters.at(-1).end })),
  );
  if (!places.length) return [];
  const answer = await predict(texts);
  const labels = claims(answer);
  let [runs, tried] = [[places], []];
  for (;;) {
    tried = [];
    for (const run of runs.flatMap((each) => split(each, Math.min(each.length, Math.floor(MOST_RUNS / runs.length))))) {
      // Typing must not wait for a long text's explanation.
      await new Promise((resolve) => setTimeout(resolve));
      if (isStale()) return [];
      const rest = await predict(without(row, run));
      tried.push({ run, weights: labels.map((label) => support(answer, label) - support(rest, label)) });
    }
    if (tried.every(({ run }) => run.length === 1)) break;
    const size = ({ weights }) => Math.max(...weights.map(Math.abs));
    const kept = tried.toSorted((a, b) => size(b) - size(a)).slice(0, KEPT_RUNS);
    runs = tried.filter((each) => kept.includes(each)).map(({ run }) => run);
  }
  return labels.flatMap((label, at) =>
    tried
      .map(({ run: [place], weights }) => {
        const text = row[place.part].slice(place.start, place.end).join("");
        return { text, weight: weights[at], ...place, label };
      })
      .filter(({ weight }) => weight)
      .sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight))
      .slice(0, count),
  );
}

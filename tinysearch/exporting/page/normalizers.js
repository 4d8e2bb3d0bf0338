// Normalizers as the Rust `tokenizers` applies them. Hugging Face's JavaScript ones lose each character's place in
// the text, which taggers and answerers need, and only approximate SentencePiece's.
//
// A text here is an array of letters, `{ char, start, end }`, with places counted in code points as Python counts.

import { ReplaceNormalizer } from "./tokenizers.js";

export const SPACE = /\p{White_Space}/u;
const HAN =
  /[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\u{20000}-\u{2a6df}\u{2a700}-\u{2b81f}\u{2b920}-\u{2ceaf}\u{2f800}-\u{2fa1f}]/u;
// A character with all that could combine with it.
const CLUSTER = /[^][\p{M}\u1161-\u11ff]*/gu;
const UTF8 = new TextEncoder();

export const lettersOf = (text) => Array.from(text, (char, start) => ({ char, start, end: start + 1 }));
export const textOf = (letters) => letters.map((letter) => letter.char).join("");
export const inPlaceOf = (letter, text) => Array.from(text, (char) => ({ ...letter, char }));

/** The text in runs that match the pattern and runs that do not, each as `{ letters, match }`. */
export function runs(letters, pattern) {
  const text = textOf(letters);
  const found = [];
  let [unit, at] = [0, 0];
  const take = (end, match) => {
    const count = [...text.slice(unit, end)].length;
    if (count) found.push({ letters: letters.slice(at, at + count), match });
    [unit, at] = [end, at + count];
  };
  for (const match of text.matchAll(pattern)) {
    take(match.index, null);
    take(match.index + match[0].length, match[0]);
  }
  take(text.length, null);
  return found;
}

const mapping = (change) => (letters) => letters.flatMap((letter) => inPlaceOf(letter, change(letter.char)));
const without = (pattern) => (letters) => letters.filter((letter) => !pattern.test(letter.char));
const chain = (steps) => (letters) => steps.reduce((sofar, step) => step(sofar), letters);
// A letter at a time, so that a final sigma is not told apart.
const lowercase = mapping((char) => char.toLowerCase());

function unicodeForm(form) {
  const decompose = mapping((char) => char.normalize(form.replace("C", "D")));
  return (letters) =>
    runs(decompose(letters), CLUSTER).flatMap(({ letters: parts, match }) =>
      [...match.normalize(form)].map((char, at, all) => ({ ...parts[at && at + parts.length - all.length], char })),
    );
}

function bert(config, classes) {
  const spaces = mapping((char) => (SPACE.test(char) ? " " : char));
  return chain([
    ...(config.clean_text ? [without(classes.control), spaces] : []),
    ...(config.handle_chinese_chars ? [mapping((char) => (HAN.test(char) ? ` ${char} ` : char))] : []),
    ...((config.strip_accents ?? config.lowercase) ? [unicodeForm("NFD"), without(classes.accent)] : []),
    ...(config.lowercase ? [lowercase] : []),
  ]);
}

function replace(config) {
  const { pattern } = new ReplaceNormalizer(config);
  return (letters) =>
    runs(letters, pattern).flatMap((run) => (run.match ? inPlaceOf(run.letters.at(-1), config.content) : run.letters));
}

function strip({ strip_left: left, strip_right: right }) {
  const isSeen = (letter) => !SPACE.test(letter.char);
  return (letters) => {
    const first = left ? letters.findIndex(isSeen) : 0;
    return first < 0 ? [] : letters.slice(first, right ? letters.findLastIndex(isSeen) + 1 : undefined);
  };
}

/** SentencePiece's table: a double-array trie over UTF-8, then its replacements, each ending in a zero byte. */
function readCharsMap(encoded) {
  const bytes = Uint8Array.from(atob(encoded), (char) => char.charCodeAt(0));
  const size = new DataView(bytes.buffer).getUint32(0, true);
  const [units, texts] = [new Uint32Array(bytes.buffer, 4, size / 4), bytes.subarray(4 + size)];
  const offset = (unit) => (unit >>> 10) << ((unit & 0x200) >>> 6);
  const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  return (text) => {
    let node = offset(units[0]);
    for (const byte of UTF8.encode(text)) {
      const unit = units[(node ^= byte)];
      if (!byte || (unit & 0x800000ff) !== byte) return null;
      node ^= offset(unit);
      if (unit & 0x100) {
        const start = units[node] & 0x7fffffff;
        return decoder.decode(texts.subarray(start, texts.indexOf(0, start)));
      }
    }
    return null;
  };
}

function precompiled({ precompiled_charsmap: encoded }) {
  const [lookUp, graphemes] = [readCharsMap(encoded), new Intl.Segmenter()];
  return (letters) => {
    // Each new character, with how many old ones it uses up. Rust counts none that is dropped before the first.
    const written = [];
    const write = (old, text) => {
      const [count, chars] = [[...old].length, [...text]];
      written.push(...chars.map((char, at) => ({ char, uses: Number(at < count) })));
      if (written.length && chars.length < count) written.at(-1).uses += count - chars.length;
    };
    for (const { segment } of graphemes.segment(textOf(letters))) {
      const whole = UTF8.encode(segment).length < 6 ? lookUp(segment) : null;
      if (whole !== null) write(segment, whole);
      else for (const char of segment) write(char, lookUp(char) ?? char);
    }
    let next = 0;
    return written.map(({ char, uses }) => ({ ...letters[(next += uses) - (uses || 1)], char }));
  };
}

/** `classes` holds the patterns for characters that Rust classes by an older Unicode than the browser's. */
export function normalizerFor(config, classes) {
  if (!config) return (letters) => letters;
  const makers = {
    Sequence: () => chain(config.normalizers.map((each) => normalizerFor(each, classes))),
    BertNormalizer: bert,
    Lowercase: () => lowercase,
    Precompiled: precompiled,
    Prepend: () => (letters) => (letters.length ? [...inPlaceOf(letters[0], config.prepend), ...letters] : letters),
    Replace: replace,
    Strip: strip,
    StripAccents: () => without(classes.mark),
  };
  if (/^NFK?[CD]$/.test(config.type)) return unicodeForm(config.type);
  if (!makers[config.type]) throw new Error(`The page cannot apply the normalizer ${config.type}.`);
  return makers[config.type](config, classes);
}

// Text to tokens, `{ id, start, end }`. Hugging Face's package splits each word into its vocabulary's pieces.

import { inPlaceOf, lettersOf, normalizerFor, runs, SPACE, textOf } from "./normalizers.js";
import { BPE, ByteLevelPreTokenizer, Unigram, WordPiece } from "./tokenizers.js";

const UTF8 = new TextEncoder();
const WORD_LETTER = /[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}]/u;
const BYTE_SPACE = "\u0120";

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
const matching = (pattern) => (letters) => runs(letters, pattern).flatMap((run) => (run.match ? [run.letters] : []));
const startingWith = (char, letters) => (letters[0].char === char ? letters : [{ ...letters[0], char }, ...letters]);

function byteLevel(config) {
  const { pattern, byte_encoder: spelling } = new ByteLevelPreTokenizer(config);
  // JavaScript's \s differs from Rust's by two characters.
  const source = pattern.source.replaceAll("\\s", "\\p{White_Space}").replaceAll("\\S", "\\P{White_Space}");
  const split = config.use_regex === false ? (letters) => [letters] : matching(new RegExp(source, "gu"));
  const spell = (letter) => Array.from(UTF8.encode(letter.char), (byte) => ({ ...letter, char: spelling[byte] }));
  return (letters) =>
    split(config.add_prefix_space ? startingWith(" ", letters) : letters).map((word) => word.flatMap(spell));
}

function metaspace({ replacement, prepend_scheme: scheme, split }) {
  const words = matching(new RegExp(`[^][^${escaped(replacement)}]*`, "gu"));
  return (letters) => {
    let marked = letters.flatMap((letter) => (letter.char === " " ? inPlaceOf(letter, replacement) : [letter]));
    if (scheme === "always" || (scheme === "first" && letters[0].start === 0)) {
      marked = startingWith(replacement, marked);
    }
    return split ? words(marked) : [marked];
  };
}

/** A function from letters to words. */
function splitterFor(config, classes) {
  if (!config) return (letters) => [letters];
  const [signs, word] = [classes.punctuation.source, WORD_LETTER.source].map((source) => source.slice(1, -1));
  const makers = {
    Sequence: () => {
      const steps = config.pretokenizers.map((each) => splitterFor(each, classes));
      return (letters) => steps.reduce((words, step) => words.flatMap((each) => step(each)), [letters]);
    },
    BertPreTokenizer: () => matching(new RegExp(`[${signs}]|[^${signs}\\p{White_Space}]+`, "gu")),
    ByteLevel: byteLevel,
    Metaspace: metaspace,
    Whitespace: () => matching(new RegExp(`[${word}]+|[^${word}\\p{White_Space}]+`, "gu")),
    WhitespaceSplit: () => matching(/\P{White_Space}+/gu),
  };
  if (!makers[config.type]) throw new Error(`The page cannot apply the pre-tokenizer ${config.type}.`);
  return makers[config.type](config);
}

const token = (id, letters) => ({ id, text: textOf(letters), start: letters[0].start, end: letters.at(-1).end });

function wordPieces(config) {
  const model = new WordPiece(config);
  return (word) => {
    const pieces = model.encode([textOf(word)]);
    if (pieces[0] === model.unk_token) return [token(model.unk_token_id, word)];
    let at = 0;
    return pieces.map((piece, index) => {
      const size = [...piece.slice(index && config.continuing_subword_prefix.length)].length;
      return token(model.tokens_to_ids.get(piece), word.slice(at, (at += size)));
    });
  };
}

/** For BPE and Unigram, whose pieces add up to the word. One that is unknown may be spelt in bytes. */
function plainPieces(config) {
  const isBpe = config.type === "BPE";
  const model = isBpe ? new BPE(config) : new Unigram(config);
  const ids = model.tokens_to_ids;
  const split = (text) =>
    !isBpe ? model.tokenize(text) : config.ignore_merges && ids.has(text) ? [text] : model.bpe(text);
  const byteId = (byte) => ids.get(`<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
  return (word) => {
    const tokens = [];
    let [at, wasUnknown] = [0, false];
    for (const piece of split(textOf(word))) {
      const letters = word.slice(at, (at += [...piece].length));
      const spelt = ids.has(piece) || !config.byte_fallback ? [ids.get(piece)] : Array.from(UTF8.encode(piece), byteId);
      const isUnknown = spelt.includes(undefined);
      if (!isUnknown) tokens.push(...spelt.map((id) => token(id, letters)));
      else if (wasUnknown && model.fuse_unk && tokens.length) tokens.at(-1).end = letters.at(-1).end;
      else if (model.unk_token_id !== undefined) tokens.push(token(model.unk_token_id, letters));
      wasUnknown = isUnknown;
    }
    return tokens;
  };
}

/** A function that finds these added tokens, by their spelling, and reads what lies between them with `read`. */
function around(added, read) {
  const spellings = [...added.keys()].filter(Boolean).sort((a, b) => b.length - a.length);
  const pattern = new RegExp(spellings.map(escaped).join("|") || "[]", "gu");
  return (letters) => {
    const parts = [];
    const is = (kind, place) => kind.test(letters[place]?.char ?? "");
    let [at, done] = [0, 0];
    for (const run of runs(letters, pattern)) {
      let [start, end] = [at, (at += run.letters.length)];
      const found = added.get(run.match);
      if (!found || (found.single_word && (is(WORD_LETTER, start - 1) || is(WORD_LETTER, end)))) continue;
      while (found.lstrip && start > done && is(SPACE, start - 1)) start--;
      while (found.rstrip && is(SPACE, end)) end++;
      parts.push(start > done ? read(letters.slice(done, start)) : [], token(found.id, letters.slice(start, end)));
      done = end;
    }
    return [...parts, done < letters.length ? read(letters.slice(done)) : []].flat();
  };
}

/** A byte-level tokenizer may leave the spaces at a token's ends out of its place, but not one that it added. */
function trimmed({ id, text, start, end }, index, addsSpace) {
  const isSeen = (char) => char !== BYTE_SPACE && !SPACE.test(char);
  const count = (chars) => (chars.some(isSeen) ? chars.findIndex(isSeen) : chars.length);
  const [leading, trailing] = [count([...text]), count([...text].reverse())];
  if (!(addsSpace && leading === 1 && (index === 0 || start === 0))) start = Math.min(start + leading, end);
  return { id, start, end: end >= trailing ? Math.max(end - trailing, start) : end };
}

/** A function from one text to its tokens, with no special ones. `config` is tokenizer.json. */
export function tokenizerFor(config, classes) {
  const normalize = normalizerFor(config.normalizer, classes);
  const split = splitterFor(config.pre_tokenizer, classes);
  const pieces = config.model.type === "WordPiece" ? wordPieces(config.model) : plainPieces(config.model);
  const spelt = (each) => [each.normalized ? textOf(normalize(lettersOf(each.content))) : each.content, each];
  const added = (normalized) =>
    new Map(config.added_tokens.filter((each) => each.normalized === normalized).map(spelt));
  const readNormalized = around(added(true), (letters) => split(letters).flatMap((word) => pieces(word)));
  const read = around(added(false), (letters) => readNormalized(normalize(letters)));
  const trimmers = (config.post_processor?.processors ?? [config.post_processor]).filter((each) => each?.trim_offsets);
  return (text) =>
    trimmers.reduce(
      (tokens, trimmer) =>
        tokens.map((each, index) => ({ ...each, ...trimmed(each, index, trimmer.add_prefix_space) })),
      read(lettersOf(text)),
    );
}

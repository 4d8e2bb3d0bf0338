// A row's tokens as the model reads them: cut, or in windows. It follows tinysearch's Python, which tests compare.

const OVERLAP = 1 / 3;
// What Python's `str.isspace` accepts.
export const BLANK = "\\p{White_Space}\\x1c-\\x1f";
const IS_BLANK = new RegExp(`[${BLANK}]`, "u");

/** The texts' tokens with the special ones. Each gains `segment`, and `owner`: which text it is from, or -1. */
export function joined(template, texts) {
  return template.flatMap(({ id, text, segment }) =>
    text === null ? [{ id, segment, owner: -1 }] : texts[text].map((token) => ({ ...token, segment, owner: text })),
  );
}

/** One window. Of a pair, the longer text gives way first. */
export function cut(template, texts, limit, direction) {
  const room = limit - template.filter((part) => part.text === null).length;
  let sizes = [room];
  if (texts.length === 2) {
    const shorter = Number(texts[0].length > texts[1].length);
    const kept = Math.min(texts[shorter].length, Math.floor(room / 2));
    sizes = shorter ? [room - kept, kept] : [kept, room - kept];
  }
  const parts = texts.map((tokens, at) =>
    direction === "Left" ? tokens.slice(Math.max(tokens.length - sizes[at], 0)) : tokens.slice(0, sizes[at]),
  );
  return { windows: [joined(template, parts)], isCut: parts.some((part, at) => part.length < texts[at].length) };
}

/** The last text slides. A first is cut to half of the room. */
export function sliding(template, texts, limit) {
  const [last, firsts] = [texts.at(-1), texts.slice(0, -1)];
  const room = limit - template.filter((part) => part.text === null).length;
  const fixed = firsts.map((tokens) => tokens.slice(0, Math.max(Math.floor(room / 2), room - last.length)));
  const size = Math.max(room - fixed.flat().length, 1);
  const [final, stride] = [Math.max(last.length - size, 0), Math.max(Math.round(size * (1 - OVERLAP)), 1)];
  const starts = [...Array.from({ length: Math.ceil(final / stride) }, (_, index) => index * stride), final];
  return {
    windows: starts.map((start) => joined(template, [...fixed, last.slice(start, start + size)])),
    isCut: fixed.flat().length < firsts.flat().length,
  };
}

/** Tokens that hold visible characters gain a `number`, from 1, and lose any space before them. */
export function numbered(tokens, chars) {
  let number = 0;
  return tokens.map((token) => {
    let start = token.start;
    while (start < token.end && IS_BLANK.test(chars[start])) start++;
    return start < token.end ? { ...token, start, number: ++number } : token;
  });
}

/**
 * A line, `{ start, end, logits }`, for the sequence's first token and for each numbered one. Each comes from the
 * window that shows it the most context, and the first from the window in which its logits are lowest.
 */
export function merged(windows, outputs) {
  const lines = [];
  const offer = (number, line) => {
    if (!lines[number] || line.merit > lines[number].merit) lines[number] = line;
  };
  windows.forEach((window, index) => {
    const logits = outputs[index];
    offer(0, { start: 0, end: 0, logits: logits[0], merit: -logits[0].reduce((a, b) => a + b) });
    const inside = window.map((token, place) => ({ ...token, logits: logits[place] })).filter((token) => token.number);
    inside.forEach((token, at) => offer(token.number, { ...token, merit: Math.min(at + 1, inside.length - at) }));
  });
  return lines;
}

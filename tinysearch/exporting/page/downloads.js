// Fetching an export's files: how far that has come, and in a visitor's words, why it has stopped.

const STALLED_MS = 20_000;

/** The `message` is for a visitor, and the `detail` for whoever put the page up. */
export class LoadError extends Error {
  constructor(message, detail) {
    super(`${message} ${detail}`);
    Object.assign(this, { name: "LoadError", plain: message, detail });
  }
}

/** Gives up on all of a load's work once none of it has moved for a while. A host may send one file at a time. */
export class Watch {
  #stop = new AbortController();
  #timer;
  signal = this.#stop.signal;

  moved() {
    this.end();
    this.#timer = setTimeout(() => this.#stop.abort(), STALLED_MS);
  }

  end() {
    clearTimeout(this.#timer);
  }
}

/** A file's bytes. `count` hears of each part that arrives. */
export async function download(url, watch, count = () => {}) {
  const parts = [];
  try {
    watch.moved();
    // A file that the browser kept may be of an earlier export.
    const response = await fetch(url, { cache: "no-cache", signal: watch.signal });
    // Many sites answer with their front page in place of a file that they lack.
    if (!response.ok || response.headers.get("content-type")?.startsWith("text/html")) {
      const status = response.ok ? "a web page" : `HTTP ${response.status}`;
      throw new LoadError(
        "This site did not send the model's files. Try again later, or tell its owner.",
        `${url} gave ${status}. Serve the export's whole folder, and give load() its address if it has moved.`,
      );
    }
    for (const reader = response.body.getReader(); ; watch.moved()) {
      const { done, value } = await reader.read();
      if (done) break;
      parts.push(value);
      count(value.length);
    }
  } catch (error) {
    if (error instanceof LoadError) throw error;
    const what = watch.signal.aborted ? "stalled" : "was cut off";
    throw new LoadError(`The download ${what}. Check your connection, and try again.`, `The file was ${url}.`);
  }
  const content = new Uint8Array(parts.reduce((size, part) => size + part.length, 0));
  parts.reduce((at, part) => (content.set(part, at), at + part.length), 0);
  return content;
}

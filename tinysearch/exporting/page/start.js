// Not a module, since a page that is opened as a file may load none.

{
  const STALLED_MS = 20_000;
  const [status, detail, retry, bar] = ["status", "detail", "retry", "progress"].map((id) =>
    document.getElementById(id),
  );
  const fail = (error) => {
    status.textContent = error.plain ?? "The page did not finish loading. Check your connection, and try again.";
    detail.textContent = error.detail ?? error.message ?? "";
    status.parentElement.className = "failed";
    [retry.hidden, bar.hidden] = [false, true];
  };
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  const onProgress = ({ loaded, total }) => {
    // Other downloads go on after one has failed.
    if (!retry.hidden) return;
    Object.assign(bar, { hidden: false, max: total, value: loaded });
    status.textContent =
      loaded < total ? `Loading the model: ${megabytes(loaded)} of ${megabytes(total)} MB` : "Starting the model…";
  };
  // A browser remembers a module that failed, so only a new page tries it again. Whole files come from its cache.
  retry.addEventListener("click", () => location.reload());
  if (location.protocol === "file:") {
    status.textContent =
      "Browsers do not let a page read its model from a file. " +
      "Run `python -m http.server --bind 127.0.0.1` in this folder, then open http://127.0.0.1:8000.";
  } else {
    status.textContent = "Loading the model…";
    const timer = setTimeout(() => fail({}), STALLED_MS);
    import("./page.js")
      .finally(() => clearTimeout(timer))
      .then((page) => {
        [retry.hidden, status.parentElement.className] = [true, ""];
        return page.start(onProgress);
      })
      .then(() => (bar.hidden = true), fail);
  }
}

// Not a module, since a page that is opened as a file may load none.

{
  const status = document.getElementById("status");
  if (location.protocol === "file:") {
    status.textContent =
      "Browsers do not let a page read its model from a file. " +
      "Run `python -m http.server --bind 127.0.0.1` in this folder, then open http://127.0.0.1:8000.";
  } else {
    status.textContent = "Loading the model…";
    import("./page.js").catch((error) => {
      status.textContent = `The model could not be loaded. ${error.message ?? error}`;
      status.className = "failed";
    });
  }
}

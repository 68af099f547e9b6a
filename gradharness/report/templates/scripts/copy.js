// A button of the class "copy" copies the code that follows it.

async function copyCode(button) {
  const code = button.nextElementSibling;
  button.dataset.label ??= button.textContent;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // There is no clipboard API on a page served over plain http.
    getSelection().selectAllChildren(code);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected: press Ctrl-C";
  }
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
}

document.addEventListener("click", ({ target }) => target.matches(".copy") && copyCode(target));

// Keeps the headers of the tables of numbers in sight.
// A sticky header follows only the nearest box that scrolls. So a table that fits the page's width
// gets no box, and in one that needs its box, the header is moved down as the box leaves the window.

const boxes = all(".scroll");

function placeHeaders() {
  const covered = document.querySelector("nav").offsetHeight;
  for (const box of boxes) {
    const fits = box.classList.toggle("fits", box.firstElementChild.offsetWidth <= box.offsetWidth);
    const top = fits ? covered : Math.max(0, covered - box.getBoundingClientRect().top);
    // Once the box is out of sight the value stays, so that scrolling on costs no layout.
    box.style.setProperty("--top", `${Math.min(top, Math.max(covered, box.offsetHeight))}px`);
  }
}

const sizes = new ResizeObserver(() => requestAnimationFrame(placeHeaders));
for (const box of boxes) sizes.observe(box);
addEventListener("scroll", placeHeaders, { passive: true });
placeHeaders();

// The view, which is all in the address: #PLACE?NAME=VALUE&...
// Controls only make a new view and go to it. Whatever the page shows is drawn from the view.

class View {
  constructor(hash) {
    const [at, ...query] = hash.replace(/^#/, "").split("?");
    /** The id of the section or finding that the address leads to. */
    this.at = at;
    this.params = new URLSearchParams(query.join("?"));
    for (const id of this.impliedOpen()) this.setOpen(id, true);
  }

  /** What must be open for `at` to be seen, which the address need not repeat. */
  impliedOpen() {
    return detailsAround(byId(this.at)).map((details) => details.id);
  }

  get(name) {
    return this.params.get(name) ?? "";
  }

  set(name, value) {
    if (value) this.params.set(name, value);
    else this.params.delete(name);
  }

  has(name, value) {
    return this.params.getAll(name).includes(value);
  }

  /** For a name that may have several values. */
  include(name, value, isIncluded) {
    const others = this.params.getAll(name).filter((each) => each !== value);
    this.params.delete(name);
    for (const each of isIncluded ? [...others, value] : others) this.params.append(name, each);
  }

  isOpen(id, byDefault) {
    return this.has("open", id) || (byDefault && !this.has("closed", id));
  }

  setOpen(id, isOpen, byDefault = false) {
    this.include("open", id, isOpen);
    this.include("closed", id, !isOpen && byDefault);
  }

  toString() {
    const implied = this.impliedOpen();
    const said = [...this.params].filter(([name, id]) => name !== "open" || !implied.includes(id));
    return `#${this.at}${said.length ? "?" : ""}${new URLSearchParams(said)}`;
  }
}

/** The names of a section's filters, which are those of its controls. */
const filterNames = (section) => all(".filters [name]", section).map((control) => control.name);

const isFiltered = (view, section) => filterNames(section).some((name) => view.get(name));

function drawFilters(view, section) {
  for (const control of all(".filters [name]", section)) {
    const value = view.get(control.name);
    if (control.matches(".chip")) {
      Object.assign(control, { textContent: `${value} ✕`, hidden: !value });
    } else if (control.value !== value) {
      // An address from another run may name what this one lacks. It still filters, so it is shown.
      const isLacking = control.options && ![...control.options].some((each) => each.value === value);
      if (isLacking) control.add(new Option(value, value));
      control.value = value;
    }
  }
  for (const clear of all(".clear", section)) clear.hidden = !isFiltered(view, section);
}

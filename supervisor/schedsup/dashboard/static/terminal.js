// Terminal output as lines of styled text. It is pure, and how its input is split makes no difference.

const MAX_COLUMN = 1000; // for a move of the cursor; text may go further
const MAX_ROWS_UP = 100;
// A control sequence, a string such as a title or a link's target, another escape, a control character.
// A string that is never ended stops at its line's end or at 4,096 characters, so it hides no more.
const CONTROL = /\x1b\[([0-?]{0,64})[ -/]{0,8}([@-~])|\x1b[\]PX^_][^\x07\x1b\n]{0,4096}\x07?|\x1b[ -/]{0,8}[0-~]|[\x00-\x08\x0a-\x1f\x7f-\x9f]/g;
const UNFINISHED = /\x1b(?:\[[0-?]{0,64}[ -/]{0,8}|[\]PX^_][^\x07\x1b\n]{0,4096}|[ -/]{0,8})$/;
const COLOURS = ["grey", "red", "green", "yellow", "blue", "magenta", "cyan", ""];
const SWITCHES = {
  1: { bold: "bold" }, 2: { dim: "dim" }, 3: { italic: "italic" }, 4: { underline: "underline" }, 7: { inverse: "inverse" },
  22: { bold: "", dim: "" }, 23: { italic: "" }, 24: { underline: "" }, 27: { inverse: "" }, 39: { ink: "" }, 49: { paper: "" },
};

/** Any colour becomes the nearest of a few, which can be read in both themes. */
function nearest(red, green, blue) {
  const [low, high] = [Math.min(red, green, blue), Math.max(red, green, blue)];
  if (!(high - low > high / 4)) return high < 192 ? "grey" : "";
  const isOn = (part) => Number(part > (low + high) / 2);
  return COLOURS[isOn(red) + 2 * isOn(green) + 4 * isOn(blue)];
}

function indexed(n) {
  if (n < 16) return COLOURS[n % 8];
  if (n >= 232) return nearest(...Array(3).fill((n - 231) * 10));
  return nearest(...[36, 6, 1].map((unit) => (Math.floor((n - 16) / unit) % 6) * 51));
}

/** Takes its numbers off the front of `codes`. */
const extended = (codes) => (codes.shift() === 5 ? indexed(codes.shift()) : nearest(...codes.splice(0, 3)));

function restyled(style, parameters) {
  // 38:2::R:G:B is 38;2;R;G;B, and any other code's parts only refine it.
  const codes = parameters.replace(/:2:\d*(?=(:\d+){3})/g, ":2").split(";").flatMap((code) => code.split(":", /^[345]8:/.test(code) ? 5 : 1)).map(Number);
  while (codes.length) {
    const code = codes.shift();
    const part = { 3: "ink", 9: "ink", 4: "paper", 10: "paper" }[Math.floor(code / 10)];
    const colour = [38, 48, 58].includes(code) ? extended(codes) : COLOURS[code % 10];
    style = code === 0 ? {} : { ...style, ...(SWITCHES[code] ?? (part && { [part]: colour })) };
  }
  return style;
}

const classesOf = ({ ink, paper, ...rest }) => [ink, paper && `on-${paper}`, ...Object.values(rest)].filter(Boolean).join(" ");

/** The spans of a line between two columns. */
function slice(spans, from, to = Infinity) {
  let start = 0;
  return spans.map(([text, classes]) => {
    const part = text.slice(Math.max(0, from - start), Math.max(0, to - start));
    start += text.length;
    return [part, classes];
  }).filter(([text]) => text);
}

export class Terminal {
  /** Each has `spans` of [text, classes]. */
  lines = [{ spans: [], width: 0 }];
  #changedFrom = 0;
  #row = 0;
  #column = 0;
  #style = {};
  #classes = "";
  #unfinished = "";

  /** Returns the index of the first line that may have changed. */
  write(chunk) {
    const whole = this.#unfinished + chunk;
    this.#unfinished = UNFINISHED.exec(whole)?.[0] ?? "";
    const text = whole.slice(0, whole.length - this.#unfinished.length);
    this.#changedFrom = this.#row;
    let end = 0;
    for (const found of text.matchAll(CONTROL)) {
      this.#print(text.slice(end, found.index));
      this.#control(...found);
      end = found.index + found[0].length;
    }
    this.#print(text.slice(end));
    return this.#changedFrom;
  }

  #print(text, classes = this.#classes) {
    if (!text) return;
    const line = this.lines[this.#row];
    const [start, end] = [this.#column, this.#column + text.length];
    if (start > line.width) line.spans.push([" ".repeat(start - line.width), ""]);
    if (start < line.width) line.spans = [...slice(line.spans, 0, start), [text, classes], ...slice(line.spans, end)];
    else line.spans.push([text, classes]);
    [line.width, this.#column] = [Math.max(line.width, end), end];
  }

  #control(whole, parameters, command) {
    if (whole === "\n") this.#move(1, 0);
    else if (whole === "\r") this.#column = 0;
    else if (whole === "\b") this.#column = Math.max(0, this.#column - 1);
    if (!command || /[<-?]/.test(parameters)) return;
    const n = Math.min(parseInt(parameters) || 1, MAX_COLUMN);
    const rowsBelow = this.lines.length - 1 - this.#row;
    switch (command) {
      case "m": return void (this.#classes = classesOf((this.#style = restyled(this.#style, parameters))));
      case "K": return this.#erase(Number(parameters));
      case "A": case "F": return this.#move(-Math.min(n, this.#row, MAX_ROWS_UP - rowsBelow), command === "A" ? this.#column : 0);
      case "B": case "E": return this.#move(Math.min(n, rowsBelow), command === "B" ? this.#column : 0);
      case "C": return this.#move(0, Math.max(this.#column, Math.min(this.#column + n, MAX_COLUMN)));
      case "D": return this.#move(0, Math.max(0, this.#column - n));
      case "G": return this.#move(0, n - 1);
    }
  }

  #move(rows, column) {
    [this.#row, this.#column] = [this.#row + rows, column];
    this.lines[this.#row] ??= { spans: [], width: 0 };
    this.#changedFrom = Math.min(this.#changedFrom, this.#row);
  }

  /** 0 is to the line's end, 1 is from its start, and 2 is all of it. */
  #erase(part) {
    const line = this.lines[this.#row];
    const width = Math.min(line.width, this.#column + (part === 1));
    if (part === 1) line.spans = [[" ".repeat(width), ""], ...slice(line.spans, width)];
    else Object.assign(line, part ? { spans: [], width: 0 } : { spans: slice(line.spans, 0, width), width });
  }
}

// What `explain` says, at the top of the page.
import { button, el, note, table } from "./dom.js";
import { count, size, whole } from "./format.js";

/** @type {Record<string, string>} */
const PARTS = {
  requested: "requested",
  rounding: "rounding and slack",
  in_flight: "in flight",
  free_in_used_segments: "free inside partly used segments",
  idle_elsewhere: "idle on another stream or in another pool",
  releasable: "releasable",
};

/** @param {Explanation} result */
function headline({ verdict, breakdown, usable_bytes: usable = 0, ...result }) {
  const live = size(breakdown.requested);
  if (verdict === "fits") {
    const room = usable ? ` of ${size(usable)}` : "";
    return `Fits: it reserved at most ${size(result.reserved_bytes)}${room}, with ${live} live.`;
  }
  const asked = size(result.request_bytes ?? 0);
  const failed = `${result.event ? `a request for ${asked}` : `${asked} of older blocks`} failed`;
  if (verdict === "full") return `Full: ${failed}, with ${live} of ${size(usable)} live.`;
  const idle = size(usable - breakdown.requested);
  return `Fragmented: ${failed}, though ${idle} of ${size(usable)} held nothing live.`;
}

/** @param {Explanation} result */
function circumstances({ event, origin, index, policy, options }) {
  const from = origin?.tag || origin?.site ? `: ${origin.name}` : "";
  const when = event ? `event ${whole(event.index)}${from}` : "at the start";
  return `GPU ${index}, ${when}. The policy is ${policy}${options ? `, with ${options}` : ""}.`;
}

/**
 * A line with a button that copies it.
 * @param {string} line
 * @param {string} id
 */
export function pasteable(line, id) {
  const code = el("code", {}, line);
  const copy = () => {
    window.getSelection()?.selectAllChildren(code);
    navigator.clipboard?.writeText(line).catch(() => {}); // It stays selected, for Ctrl-C.
  };
  return el("span", {}, code, " ", button(id, "Copy", copy));
}

/** @param {Row} row */
const costOf = (row) => [whole(row.driver_allocs + row.driver_frees), whole(row.retries)];

/** @param {Explanation} result */
function remedies({ cures, baseline, verdict, ends_at_failure: endsAtFailure }) {
  const effect = endsAtFailure ? "get past the request" : "run it to its end";
  const rows = cures.map((row, position) => [
    pasteable(row.line, `copy-${position}`),
    size(row.peak_reserved_bytes),
    row.margin_bytes === undefined ? "" : size(row.margin_bytes),
    ...costOf(row),
  ]);
  if (baseline) {
    const peak = baseline.fits ? size(baseline.peak_reserved_bytes) : "fail";
    rows.push(["its own settings, from the same start", peak, "", ...costOf(baseline)]);
  }
  const title = `These ${verdict === "fits" ? "lower the peak" : effect} (each was replayed)`;
  return table("lrrrr", [title, "peak", "to spare", "driver calls", "retries"], rows);
}

/** @param {Explanation} result */
function lackOfCure({ verdict, short_bytes: short, usable_bytes: usable = 0, ...result }) {
  const amount = `${size(short ?? 0)} (${whole(short ?? 0)} bytes)`;
  if (verdict === "full" || result.lower_bound_bytes > usable)
    return `No setting can help: the live requests alone need at least ${amount} more.`;
  const tried = count(result.settings_tried, "setting");
  return `Nothing helps, of the ${tried} tried.${short ? ` It runs with ${amount} more.` : ""}`;
}

/** @param {Explanation} result */
function breakdownOf({ breakdown, reserved_bytes: reserved }) {
  const parts = Object.entries(PARTS).filter(([part]) => breakdown[part] > 0);
  const sum = parts.map(([part, name]) => `${size(breakdown[part])} ${name}`).join(" + ");
  return el("p", { id: "breakdown" }, sum && `${size(reserved)} reserved = ${sum}.`);
}

/** @param {string} text What stands in backquotes is code. */
const withCode = (text) => text.split("`").map((part, i) => (i % 2 ? el("code", {}, part) : part));

/** @param {string[]} notes */
export const noteList = (notes) =>
  notes.length > 0 &&
  el("ul", { class: "faint" }, ...notes.map((text) => el("li", {}, ...withCode(text))));

/**
 * @param {Explanation} result
 * @param {string[]} warnings About the whole file.
 */
export function verdictOf(result, warnings) {
  const isUncured = result.verdict !== "fits" && !result.cures[0];
  return el(
    "section",
    { id: "verdict", "data-verdict": result.verdict },
    el("h2", {}, headline(result)),
    note(circumstances(result)),
    breakdownOf(result),
    result.cures[0] && remedies(result),
    isUncured && el("p", {}, el("strong", {}, lackOfCure(result))),
    noteList([...new Set([...result.notes, ...result.warnings, ...warnings])]),
  );
}

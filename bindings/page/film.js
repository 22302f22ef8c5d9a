// Unpacks a film, which runtime/analysis/film.h describes. Moment N is just after event N.
import { readExtents } from "./extents.js";

const MARKS = ["failure", "retry", "empty_cache", "reset_peaks"];
export const MAPPINGS_LANE = 0;

/** @type {Lane[]} */
const LANES_BEFORE_ARENAS = [{ page: 0, pool: "mappings" }, { page: 0 }];

/** @typedef {Record<string, Float64Array>} Columns */
/** @typedef {{ name: string, first: number, last: number, depth: number }} Scope */
/** @typedef {Awaited<ReturnType<typeof unpackGauges>>} Gauges */
/** @typedef {Awaited<ReturnType<typeof unpackFilm>>} Film */

/** @param {string} text */
async function inflate(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/**
 * @param {Uint8Array} bytes
 * @param {boolean} areChanges
 */
function readNumbers(bytes, areChanges) {
  let length = 0;
  for (let i = 0; i < bytes.length; i++) if (bytes[i] < 128) length++;
  const numbers = new Float64Array(length);
  for (let i = 0, at = 0, last = 0; i < length; i++) {
    const isFall = bytes[at] & 1;
    let value = 0;
    let weight = 1;
    for (; bytes[at] >= 128; weight *= 128) value += (bytes[at++] - 128) * weight;
    value += bytes[at++] * weight;
    last += isFall ? -(value + 1) / 2 : value / 2;
    numbers[i] = areChanges ? last : value;
  }
  return numbers;
}

/**
 * @param {PackedFilm} packed
 * @returns {Promise<Columns>}
 */
async function readColumns(packed) {
  const entries = Object.entries(packed.columns).map(async ([name, text]) => [
    name.replace(/_changes$/, ""),
    readNumbers(await inflate(text), name.endsWith("_changes")),
  ]);
  return Object.fromEntries(await Promise.all(entries));
}

/**
 * What every film has.
 * @param {PackedFilm} packed
 */
export async function unpackGauges(packed) {
  const columns = await readColumns(packed);
  const marks = Array.from(columns.mark_moment, (moment, i) => ({
    moment,
    kind: MARKS[columns.mark_kind[i]],
    size: columns.mark_size[i],
    origin: packed.origins[columns.mark_origin[i]],
  }));
  return {
    columns,
    marks,
    figures: packed.figures,
    last: columns.time.length - 1,
    time: columns.time.map((time) => time - columns.time[0]),
    reserved: columns.reserved,
    mostReserved: columns.reserved.map((bytes, moment) => bytes + columns.spike[moment]),
    inFlight: columns.in_flight,
  };
}

/** @param {Columns} columns */
function readBlocks(columns) {
  const born = columns.block_moment;
  const freed = columns.block_life.map((life, i) => (life ? born[i] + life : Infinity));
  return {
    born,
    freed,
    landed: columns.block_flight.map((flight, i) => (flight ? freed[i] + flight - 1 : Infinity)),
    address: columns.block_address,
    requested: columns.block_requested,
    size: columns.block_slack.map((slack, i) => columns.block_requested[i] + slack),
    lane: columns.block_lane,
    origin: columns.block_origin,
  };
}

/**
 * The sum of a figure over the blocks that are live at each moment.
 * @param {ReturnType<typeof readBlocks>} blocks
 * @param {Float64Array} amounts
 * @param {number} last
 */
function liveTotals({ born, freed }, amounts, last) {
  const totals = new Float64Array(last + 1);
  for (let i = 0; i < amounts.length; i++) {
    totals[born[i]] += amounts[i];
    if (freed[i] <= last) totals[freed[i]] -= amounts[i];
  }
  for (let moment = 1; moment <= last; moment++) totals[moment] += totals[moment - 1];
  return totals;
}

/**
 * @param {Columns} columns
 * @param {Origin[]} origins
 */
function readScopes(columns, origins) {
  /** @type {Scope[]} */
  const scopes = [];
  /** @type {Scope[]} */
  const open = [];
  columns.scope_moment.forEach((moment, i) => {
    const origin = origins[columns.scope_name[i] - 1];
    if (origin) {
      open.push({ name: origin.tag ?? "", first: moment, last: moment, depth: open.length });
      scopes.push(open[open.length - 1]);
    } else {
      /** @type {Scope} */ (open.pop()).last = moment;
    }
  });
  return scopes;
}

/** @param {PackedFilm} packed */
export async function unpackFilm(packed) {
  const gauges = await unpackGauges(packed);
  const blocks = readBlocks(gauges.columns);
  const origins = [...packed.origins, { frames: [], isOlder: true }];
  for (let i = 0; blocks.born[i] === 0; i++) {
    const { tag, site } = packed.origins[blocks.origin[i]];
    if (!tag && !site) blocks.origin[i] = origins.length - 1;
  }
  return {
    ...gauges,
    blocks,
    requested: liveTotals(blocks, blocks.requested, gauges.last),
    active: liveTotals(blocks, blocks.size, gauges.last),
    extents: readExtents(gauges.columns),
    scopes: readScopes(gauges.columns, packed.origins),
    origins: /** @type {Origin[]} */ (origins),
    frames: packed.frames,
    lanes: [...LANES_BEFORE_ARENAS, ...packed.lanes],
  };
}

/** @param {Origin} origin */
export const nameOf = ({ tag, site, isOlder }) =>
  [tag, site].filter(Boolean).join(", at ") ||
  (isOlder ? "(older than the recording)" : "(no stack or tag)");

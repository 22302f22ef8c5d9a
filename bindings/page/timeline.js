// The timeline: its axes, zooming and panning, and choosing a moment.
import { button, el, menu, note, onKeys, tooltip } from "./dom.js";
import { nameOf, sumOf } from "./film.js";
import { duration, size, sizeTicks, whole } from "./format.js";
import { freshContext, legend, SHAPES, seriesStyle } from "./paint.js";
import { highestMoment, rulerOf } from "./ruler.js";
import * as picture from "./timeline_paint.js";

/** @typedef {import("./film.js").Film} Film */
/** @typedef {import("./film.js").Gauges} Gauges */

const MARGIN = { left: 64, right: 34, top: 32, bottom: 22 };
const PLOT_HEIGHT = 170;

/** A capacity of more than this many peaks would flatten the picture, and is left off the scale. */
const ROOMIEST_SHOWN = 2;

/** A click this near a failure or a retry means that. */
const SNAP_PIXELS = 5;

export class Timeline {
  /**
   * @param {Gpu} gpu
   * @param {Film} film
   * @param {Gauges[]} overlays
   * @param {(moment: number) => void} choose
   */
  constructor(gpu, film, overlays, choose) {
    this.film = { ...film, busy: sumOf(film.active, film.inFlight) };
    this.overlays = overlays;
    this.choose = choose;
    this.hasTimes = gpu.info.has_times && gpu.info.duration_ns > 0;
    this.isTime = false;
    this.moment = 0;
    this.width = 0;

    const peak = Math.max(...[film, ...overlays].map((each) => each.figures.peak_reserved_bytes));
    this.capacity = gpu.explanation.usable_bytes ?? 0;
    this.showsCapacity = this.capacity > 0 && this.capacity <= ROOMIEST_SHOWN * peak;
    const top = Math.max(peak, this.showsCapacity ? this.capacity : 0, 1) * 1.02;
    this.y = d3.scaleLinear([0, top], [PLOT_HEIGHT, 0]);
    this.whole = d3.scaleLinear();
    this.x = this.whole;

    const depths = film.scopes.reduce((most, { depth }) => Math.max(most, depth + 1), 0);
    const scopesHeight = Math.min(depths, picture.SCOPE_DEPTHS) * picture.SCOPE_HEIGHT;
    this.height = MARGIN.top + PLOT_HEIGHT + MARGIN.bottom + scopesHeight;
    this.canvas = el("canvas");
    this.element = el(
      "div",
      { id: "chart", class: "plot", tabindex: 0, role: "slider" },
      this.canvas,
    );
    this.element.setAttribute(
      "aria-label",
      "Timeline. Arrows move the moment; plus and minus zoom.",
    );
    this.element.style.height = `${this.height}px`;
    this.svg = d3.select(this.element).append("svg").attr("height", this.height);
    const plot = this.svg.append("g").attr("transform", `translate(${MARGIN.left},${MARGIN.top})`);
    this.xAxis = plot.append("g").attr("transform", `translate(0,${PLOT_HEIGHT})`);
    this.yAxis = plot.append("g");
    const beside = (/** @type {number} */ y) =>
      plot
        .append("text")
        .attr("x", -MARGIN.left)
        .attr("y", PLOT_HEIGHT + y);
    this.axisName = beside(17);
    if (depths > 0) beside(MARGIN.bottom + 12).text("scopes");
    this.cursor = plot
      .append("path")
      .attr("d", `M0,0V${this.height}`)
      .style("stroke", "var(--ink)");
    this.surface = plot.append("rect").attr("y", -MARGIN.top).attr("height", this.height);
    this.surface.attr("fill", "transparent");
    this.zoom = d3.zoom().on("zoom", () => this.paint());
    this.listen();
  }

  get ruler() {
    return rulerOf(this.film, this.isTime);
  }

  listen() {
    const pointed = () => this.momentNear(d3.mouse(this.surface.node())[0]);
    this.surface
      .call(this.zoom)
      .on("click", () => this.choose(pointed()))
      .on("mousemove", () => tooltip(this.describe(pointed()), d3.event))
      .on("mouseleave", () => tooltip());

    /** @type {(direction: number) => (event: KeyboardEvent) => void} */
    const step = (direction) => (event) => {
      const [first, last] = this.x.domain().map(this.ruler.momentAt);
      const stride = event.shiftKey ? Math.ceil((last - first + 1) / 20) : 1;
      this.choose(this.moment + direction * stride);
    };
    onKeys(this.element, {
      ArrowLeft: step(-1),
      ArrowRight: step(1),
      Home: () => this.choose(0),
      End: () => this.choose(this.film.last),
      "+": () => this.zoomBy(2),
      "=": () => this.zoomBy(2),
      "-": () => this.zoomBy(0.5),
      0: () => this.showAll(),
    });
  }

  /**
   * A failure or retry nearby, or else where most was requested in the column.
   * @param {number} pixel
   */
  momentNear(pixel) {
    const { momentAt, positionOf } = this.ruler;
    const distance = (/** @type {number} */ moment) => Math.abs(this.x(positionOf(moment)) - pixel);
    const near = this.film.marks.filter(
      ({ kind, moment }) => ["failure", "retry"].includes(kind) && distance(moment) <= SNAP_PIXELS,
    );
    if (near.length > 0) return near[d3.scan(near.map(({ moment }) => distance(moment)))].moment;
    const span = [pixel - 0.5, pixel + 0.5].map((edge) => momentAt(this.x.invert(edge)));
    return highestMoment(this.film.requested, span);
  }

  /** @param {number} moment */
  describe(moment) {
    const { film } = this;
    const scopes = film.scopes.filter(({ first, last }) => first <= moment && moment <= last);
    const marks = film.marks.filter((mark) => mark.moment === moment);
    const keys = /** @type {Record<string, { label: string }>} */ (picture.MARK_KEYS);
    const position = this.ruler.positionOf(moment);
    return [
      `Event ${whole(moment)}${this.hasTimes ? `, at ${duration(film.time[moment])}` : ""}`,
      `${size(film.requested[moment])} requested, ${size(film.reserved[moment])} reserved`,
      ...this.overlays.map((overlay) => {
        const reserved = overlay.reserved[rulerOf(overlay, this.isTime).momentAt(position)];
        return `${size(reserved)} reserved with ${overlay.figures.name}`;
      }),
      ...(scopes.length > 0 ? [`in ${scopes.map(({ name }) => name).join(" > ")}`] : []),
      ...marks.map(({ kind, size: bytes, origin }) =>
        bytes ? `${keys[kind].label}: ${size(bytes)} for ${nameOf(origin)}` : keys[kind].label,
      ),
    ];
  }

  /** @param {number} factor About the chosen moment, which stays where it is. */
  zoomBy(factor) {
    const pixel = this.x(this.ruler.positionOf(this.moment));
    this.zoom.scaleBy(this.surface, factor, [Math.max(0, Math.min(this.width, pixel)), 0]);
  }

  showAll() {
    this.zoom.transform(this.surface, d3.zoomIdentity);
  }

  /** Fits the picture to its element, and keeps what is in view. */
  resize() {
    const { k, x } = d3.zoomTransform(this.surface.node());
    const width = Math.max(this.element.clientWidth - MARGIN.left - MARGIN.right, 100);
    const kept = d3.zoomIdentity.translate((x * width) / (this.width || width), 0).scale(k);
    const ends = [this.film, ...this.overlays].map((film) => rulerOf(film, this.isTime).end);
    const extent = [
      [0, 0],
      [width, this.height],
    ];
    this.width = width;
    this.whole.domain([0, Math.max(...ends)]).range([0, width]);
    this.svg.attr("width", this.element.clientWidth);
    this.surface.attr("width", width);
    const closest = Math.max(1, Math.max(...ends) / (this.isTime ? 1000 : 10));
    this.zoom.extent(extent).translateExtent(extent).scaleExtent([1, closest]);
    this.zoom.transform(this.surface, kept);
  }

  paint() {
    const { width, isTime, y } = this;
    this.x = d3.zoomTransform(this.surface.node()).rescaleX(this.whole);
    const context = freshContext(this.canvas, width + MARGIN.left + MARGIN.right, this.height);
    context.translate(MARGIN.left, MARGIN.top);
    const view = { context, x: this.x, y, width, height: PLOT_HEIGHT, isTime };
    picture.paintGauges(view, this.film);
    if (this.showsCapacity) picture.paintCapacity(view, this.capacity);
    for (const [i, overlay] of this.overlays.entries()) picture.paintOverlay(view, overlay, i);
    picture.paintScopes(view, this.film, PLOT_HEIGHT + MARGIN.bottom);

    const ticks = this.x.ticks(Math.ceil(width / 130)).filter(Number.isInteger);
    const inSeconds = (/** @type {number} */ time) => `${d3.format(",.9~f")(time / 1e9)} s`;
    this.xAxis.call(
      d3
        .axisBottom(this.x)
        .tickValues(ticks)
        .tickFormat(isTime ? inSeconds : whole),
    );
    this.axisName.text(isTime ? "time" : "event");
    const { values, label } = sizeTicks(y.domain(), 4);
    this.yAxis.call(d3.axisLeft(y).tickValues(values).tickFormat(label));
    const [first, last] = this.x.domain().map(this.ruler.momentAt);
    this.element.setAttribute("aria-valuemin", first);
    this.element.setAttribute("aria-valuemax", last);
    this.placeCursor();
  }

  placeCursor() {
    const pixel = this.x(this.ruler.positionOf(this.moment));
    const isInView = pixel >= 0 && pixel <= this.width;
    this.cursor.attr("transform", `translate(${pixel},0)`).attr("opacity", isInView ? 1 : 0);
    this.element.setAttribute("aria-valuenow", String(this.moment));
    return isInView;
  }

  /** @param {number} moment It is brought into view. */
  show(moment) {
    this.moment = moment;
    if (!this.placeCursor())
      this.zoom.translateTo(this.surface, this.whole(this.ruler.positionOf(moment)), 0);
  }

  controls() {
    const chooseAxis = (/** @type {number} */ position) => {
      this.isTime = position === 1;
      this.resize();
      this.showAll();
    };
    return [
      this.hasTimes
        ? menu("axis", "Along", ["events", "time"], chooseAxis)
        : note("The trace has no times, so this runs along its events."),
      button("zoom-in", "+", () => this.zoomBy(2), "Zoom in. So does the wheel, and dragging pans"),
      button("zoom-out", "−", () => this.zoomBy(0.5), "Zoom out"),
      button("zoom-all", "All", () => this.showAll(), "Show all"),
    ];
  }

  legend() {
    const kinds = new Set(this.film.marks.map(({ kind }) => kind));
    const offScale = this.showsCapacity ? "" : ", off the scale";
    const capacity = `capacity ${size(this.capacity)}${offScale}`;
    return legend([
      {
        label: "requested (paler where it varies within a pixel)",
        tone: "requested",
        shape: SHAPES.area,
      },
      { label: "active (with rounding)", tone: "active", shape: SHAPES.area },
      { label: "in flight (freed, but in use)", tone: "in-flight", shape: SHAPES.area },
      { label: "reserved", tone: "reserved", shape: SHAPES.area },
      ...(this.capacity ? [{ label: capacity, tone: "failure", dashes: [6, 4] }] : []),
      ...Object.entries(picture.MARK_KEYS).flatMap(([kind, key]) => (kinds.has(kind) ? [key] : [])),
      ...this.overlays.map(({ figures }, i) => ({
        label: `reserved with ${figures.name}`,
        ...seriesStyle(i),
      })),
    ]);
  }
}

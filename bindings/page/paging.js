// Managed memory over time: what was resident, how often it faulted, and what migrated.
import { plotOf } from "./axes.js";
import { el, menu, section } from "./dom.js";
import { figure } from "./format.js";
import { legend, seriesStyle } from "./paint.js";

/** @type {{ title: string, series: Record<string, string> }[]} */
const CHARTS = [
  {
    title: "Residency",
    series: {
      resident_bytes: "on the device, at most",
      managed_bytes: "allocated, at most",
      capacity_bytes: "capacity",
    },
  },
  {
    title: "Faults so far",
    series: { device_faults: "by the device", host_faults: "by the host" },
  },
  {
    title: "Migrated so far",
    series: { bytes_to_device: "to the device", bytes_to_host: "to the host" },
  },
];

/**
 * @param {Record<string, number>[]} samples
 * @param {(typeof CHARTS)[number]} chart
 * @param {number} width
 */
function chartOf(samples, { title, series }, width) {
  const names = Object.keys(series);
  const [first, last] = [samples[0], samples[samples.length - 1]];
  const along = last.time_ns > first.time_ns ? "time_ns" : "sample";
  const highest = (/** @type {string} */ name) => d3.max(samples.map((sample) => sample[name]));
  const { element, svg, x, y } = plotOf(
    width,
    170,
    {
      name: along,
      title: along === "sample" ? "calls" : "simulated time",
      domain: [first[along], last[along]],
    },
    { name: names[0], title: "", domain: [0, Math.max(1, ...names.map(highest))] },
  );
  const keys = names.map((name, position) => {
    const { tone, dashes } = seriesStyle(position);
    svg
      .append("path")
      .attr(
        "d",
        d3.line().curve(name === "managed_bytes" ? d3.curveStepAfter : d3.curveLinear)(
          samples.map((sample) => [x(sample[along]), y(sample[name])]),
        ),
      )
      .attr("stroke-dasharray", dashes.join(" ") || null)
      .attr("stroke-width", 2)
      .attr("fill", "none")
      .style("stroke", `var(--${tone})`);
    return { label: `${series[name]} ${figure(name, highest(name))}`, tone, dashes };
  });
  return el("div", {}, el("h3", {}, title), legend(keys), element);
}

/** @param {PagingHistory[]} histories At least one. */
export function pagingView(histories) {
  const charts = el("div");
  let [chosen] = histories;
  const redraw = () => {
    const { capacity_bytes } = chosen;
    const samples = chosen.samples.map((each, sample) => ({ ...each, sample, capacity_bytes }));
    charts.replaceChildren(...CHARTS.map((chart) => chartOf(samples, chart, charts.clientWidth)));
  };
  const choose = (/** @type {number} */ position) => {
    chosen = histories[position];
    redraw();
  };
  const names = histories.map(({ name }) => name);
  const controls = [histories.length > 1 && menu("paging-device", "Device", names, choose)];
  return { element: section("paging", "Managed memory", controls, charts), redraw };
}

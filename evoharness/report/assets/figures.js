// Draws each figure as it nears the screen, and works its tabs, SQL and downloads.

const CONFIG = { displayModeBar: false, responsive: true, typesetMath: false, showTips: false };
const contentOf = (figure) => report.figures[figure.dataset.number];

async function draw(figure) {
  nearing.unobserve(figure);
  const { data, layout } = structuredClone(contentOf(figure).plot);
  const plot = figure.querySelector(".plot");
  await Plotly.newPlot(plot, data, { ...layout, height: plot.clientHeight }, CONFIG);
  if (!report.samples.agents.length) return;
  plot.on("plotly_hover", ({ points }) => plot.classList.toggle("linked", !!points[0].customdata));
  plot.on("plotly_unhover", () => plot.classList.remove("linked"));
  plot.on("plotly_click", ({ points }) => points[0].customdata && openArm(...points[0].customdata));
}

const nearing = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.isIntersecting && draw(entry.target)),
  { rootMargin: "800px" },
);

function save(figure, extension, blob) {
  const title = figure.querySelector("h3").textContent;
  const name = [report.study, figure.parentElement.dataset.tab, title].join(" ");
  const link = element("a");
  link.download = `${name.toLowerCase().match(/[\p{L}\p{N}]+/gu).join("-")}.${extension}`;
  link.href = URL.createObjectURL(blob);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

const tools = {
  sql(figure, button) {
    const sql = figure.querySelector(".sql");
    sql.hidden = !sql.hidden;
    button.setAttribute("aria-expanded", !sql.hidden);
  },
  async svg(figure) {
    const { data, layout, min_width } = structuredClone(contentOf(figure).plot);
    const size = { width: Math.max(min_width + 100, 700), height: layout.height };
    const options = { format: "svg", imageDataOnly: true, ...size };
    const svg = await Plotly.toImage({ data, layout, config: CONFIG }, options);
    save(figure, "svg", new Blob([svg], { type: "image/svg+xml" }));
  },
  csv(figure) {
    // Without a byte order mark, Excel misreads UTF-8.
    save(figure, "csv", new Blob(["\ufeff", contentOf(figure).csv], { type: "text/csv" }));
  },
};

// Every section that has this tab turns to it, while the clicked button holds its place.
function turnTo(clicked) {
  const top = clicked.getBoundingClientRect().top;
  for (const section of document.querySelectorAll("section")) {
    const buttons = [...section.querySelectorAll(".tabs button")];
    if (!buttons.some((button) => button.value === clicked.value)) continue;
    buttons.forEach((button) => button.setAttribute("aria-pressed", button.value === clicked.value));
    for (const tab of section.querySelectorAll(".figures")) {
      tab.hidden = tab.dataset.tab !== clicked.value;
      // The window may have changed size while they were hidden.
      if (!tab.hidden) tab.querySelectorAll(".js-plotly-plot").forEach(Plotly.Plots.resize);
    }
  }
  scrollBy(0, clicked.getBoundingClientRect().top - top);
}

for (const figure of document.querySelectorAll("figure")) {
  nearing.observe(figure);
  for (const button of figure.querySelectorAll(".tools button")) {
    button.addEventListener("click", () => tools[button.value](figure, button));
  }
}
for (const button of document.querySelectorAll(".tabs button")) {
  button.addEventListener("click", () => turnTo(button));
}
addEventListener("beforeprint", () => {
  const undrawn = ".figures:not([hidden]) figure:not(:has(.js-plotly-plot))";
  document.querySelectorAll(undrawn).forEach(draw);
});

// Lists an arm's episodes, and opens the one that is picked.

const MAX_ROWS = 1000;
const FILTERS = {
  all: () => true,
  won: ({ success, baseline }) => success === true && baseline?.success === false,
  lost: ({ success, baseline }) => success === false && baseline?.success === true,
  failed: ({ success }) => success !== true,
};
const explorer = document.getElementById("episodes");
const pickers = explorer?.querySelector("form").elements;
// Unpacking takes a moment, in which the reader may pick again. Only the last pick is shown.
let latestPick = 0;

function openArm(scope, agent, evolver) {
  const { agents } = report.samples;
  if (!agents.some((one) => one.scope === scope && one.agent === agent)) return;
  pickers.filter.value = "all";
  listArm(scope, agent, evolver).then(() => explorer.scrollIntoView());
}

async function listArm(scope, agent, evolver) {
  const { agents, columns, versions } = report.samples;
  scope = offer(pickers.scope, agents.map((one) => one.scope), scope);
  const inScope = agents.filter((one) => one.scope === scope);
  agent = offer(pickers.agent, inScope.map((one) => one.agent), agent);
  const found = inScope.find((one) => one.agent === agent);
  const baselineLast = (a, b) => (a === "none") - (b === "none");
  evolver = offer(pickers.evolver, [...found.evolvers].sort(baselineLast), evolver);

  const pick = ++latestPick;
  const run = versions.find(
    (one) => one.benchmark === found.benchmark && one.agent === agent && one.evolver === evolver,
  );
  const [rows, history] = await Promise.all([unpack(found.episodes), run ? unpack(run.versions) : []]);
  if (pick !== latestPick) return;
  const episodes = rows.map((row) => Object.fromEntries(columns.map((name, i) => [name, row[i]])));
  const draws = Map.groupBy(episodes, (episode) => episode.draw);
  const mine = episodes.filter((episode) => episode.evolver === evolver);
  for (const episode of evolver === "none" ? [] : mine) {
    episode.baseline = draws.get(episode.draw).find((other) => other.evolver === "none");
  }
  await fillListing(mine.filter(FILTERS[pickers.filter.value]), draws, history);
}

async function fillListing(episodes, draws, history) {
  const open = async (episode, row) => {
    const pick = ++latestPick;
    const pair = episode ? await transcriptPair(episode, draws.get(episode.draw), history) : [];
    if (pick !== latestPick) return;
    explorer.querySelector("[aria-current]")?.removeAttribute("aria-current");
    row?.setAttribute("aria-current", "true");
    document.getElementById("transcripts").replaceChildren(...pair);
    document.getElementById("versions").replaceChildren(...versionHistory(history, episode?.seed));
  };
  const rows = episodes.slice(0, MAX_ROWS).map((episode) => {
    const { task, family, seed, baseline, steps, harness_calls, draw } = episode;
    const held = draw in report.samples.transcripts ? "in this page" : "";
    const cells = [element("button", task), family, seed, outcome(episode), outcome(baseline)];
    const row = element("tr", [...cells, steps, harness_calls, held].map((c) => element("td", c)));
    row.addEventListener("click", () => open(episode, row));
    return row;
  });
  explorer.querySelector("tbody").replaceChildren(...rows);
  explorer.querySelector(".listing").scrollTop = 0;
  const first = episodes.length > MAX_ROWS ? `The first ${MAX_ROWS.toLocaleString("en")} of ` : "";
  document.getElementById("listed").textContent = `${first}${count(episodes.length, "episode")}.`;
  await open(episodes[0], rows[0]);
}

if (explorer) {
  explorer.querySelector("form").addEventListener("change", () => listArm());
  listArm();
}

// What the other scripts share. The page joins them all into one module.

const report = JSON.parse(document.getElementById("data").textContent);

// The only way in which content enters the page: strings become text nodes, never markup.
function element(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}

// Offers these values, and keeps to the wanted one if it is among them.
function offer(select, values, wanted = select.value) {
  const names = [...new Set(values.map(String))];
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === wanted)));
  return select.value;
}

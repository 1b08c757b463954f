// Front ends made of AG-UI's own client. Each line of input is a command, and gets a line back.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const tabs = [];
let warnings = []; // the client warns of whatever it has to strip or repair
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

const commands = {
  open(_, config) {
    return tabs.push({ agent: new HttpAgent(config) }) - 1;
  },

  begin(tab, { message, ...parameters }) {
    if (message) tab.agent.addMessage({ role: "user", ...message });
    warnings = [];
    Object.assign(tab, { events: [], texts: new Set(), failure: null, done: false });
    const watcher = {
      onEvent: ({ event }) => void tab.events.push(event),
      onMessagesChanged({ messages }) {
        for (const each of messages) if (each.role === "assistant") tab.texts.add(each.content);
        tab.changed?.();
      },
    };
    tab.running = tab.agent
      .runAgent(parameters, watcher)
      .catch((error) => (tab.failure = { status: error.status, message: error.message }))
      .finally(() => ((tab.done = true), tab.changed?.()));
  },

  async shows(tab, { text }) {
    while (!tab.texts.has(text) && !tab.done) await new Promise((wake) => (tab.changed = wake));
    return tab.texts.has(text);
  },

  abort(tab) {
    tab.agent.abortRun();
  },

  async end(tab) {
    await tab.running;
    const { messages, pendingInterrupts: interrupts } = tab.agent;
    const { events, failure } = tab;
    return { messages, interrupts, events, failure, warnings, texts: [...tab.texts] };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, tab, given] = JSON.parse(line);
  console.log(JSON.stringify((await commands[name](tabs[tab], given)) ?? null));
}
process.exit();

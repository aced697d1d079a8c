// Passes OpenCode's events to agentdeck's feed, as status reports and usage.
import { appendFileSync } from "node:fs";

export const Agentdeck = async () => {
  const subagents = new Set();
  const windows = new Map();
  let outcome = null; // how the running turn will have ended; null between turns

  const tell = (record) => {
    try {
      appendFileSync(process.env.AGENTDECK_FEED, JSON.stringify(record) + "\n");
    } catch {
      // OpenCode must go on without a listener.
    }
  };
  const report = (fields, text = "") => {
    const message = Buffer.from(text.replace(/\p{Cc}+/gu, " ").slice(0, 400)).toString("base64");
    tell({ report: `${fields}:msg=${message}` });
  };
  // Its own totals for the session outlast a restart.
  const tellTotals = (session) => tell({ type: "session", conversation: session.id, tokens: session.tokens, cost: session.cost });

  const onEvent = ({ type, properties: event }) => {
    const info = event?.info;
    if (type === "permission.asked") {
      report(`state=blocked:kind=permission:id=${event.id}`, `${event.permission}: ${event.patterns?.join(", ")}`);
    } else if (type === "question.asked") {
      report(`state=blocked:kind=question:id=${event.id}`, event.questions?.[0]?.question);
    } else if (["permission.replied", "question.replied", "question.rejected"].includes(type)) {
      report(`state=clear:id=${event.requestID}`);
      if (event.reply === "reject" || type === "question.rejected") outcome = ["state=idle"];
    } else if (type === "session.created" || type === "session.updated") {
      if (info.parentID) subagents.add(info.id);
      else tellTotals(info);
    } else if (subagents.has(event?.sessionID ?? info?.sessionID ?? event?.part?.sessionID)) {
      // The end of a subagent's work is not the end of the turn.
    } else if (type === "message.updated" && info.role === "assistant") {
      tell({ type: "reply", model: info.modelID, tokens: info.tokens, window: windows.get(info.modelID) });
    } else if (type === "message.part.updated" && event.part.type === "text" && event.part.time?.end) {
      tell({ type: "answer", text: event.part.text.slice(0, 8000) }); // the user's parts have no time
    } else if (type === "session.error") {
      const aborted = event.error?.name === "MessageAbortedError";
      const failure = aborted ? ["state=idle"] : ["state=error", event.error?.data?.message];
      if (outcome) outcome = failure;
      else report(...failure);
    } else if (type === "session.status" && event.status.type !== "idle") {
      outcome = ["state=done"];
      report("state=working");
    } else if (type === "session.status" && outcome) {
      report("state=clear"); // a prompt that was open when the turn ended gets no reply
      report(...outcome);
      outcome = null;
    }
  };

  report("state=idle");
  return {
    event: async ({ event }) => onEvent(event),
    "chat.params": async ({ model }) => void windows.set(model.id, model.limit?.context),
  };
};

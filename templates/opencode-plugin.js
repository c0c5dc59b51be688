// Written by `ice connect opencode`, which overwrites it. It passes OpenCode's events to `ice hook opencode`.
import { spawn } from "node:child_process"

const [program, ...args] = ICE_HOOK_COMMAND

// Never rejects: without ice, OpenCode carries on, and `ice status` says that no hook has run.
const run = (event) =>
  new Promise((resolve) => {
    const hook = spawn(program, args, { stdio: ["pipe", "pipe", "ignore"], timeout: 10_000 })
    const chunks = []
    hook.stdout.on("data", (chunk) => chunks.push(chunk))
    hook.stdin.on("error", () => resolve(""))
    hook.on("error", () => resolve(""))
    hook.on("close", () => resolve(Buffer.concat(chunks).toString()))
    hook.stdin.end(JSON.stringify(event))
  })
    .then(JSON.parse)
    .catch(() => ({}))

const CHECKED_TOOLS = ["bash", "shell", "edit", "multiedit", "write", "apply_patch", "patch"]
const TURN_ENDS = ["succeeded", "failed", "interrupted"].map((outcome) => `session.execution.${outcome}`)

// Returns what both versions of OpenCode do at their events. `show` gives the user a line.
const connect = (directory, findParent, show) => {
  const rules = new Map() // By session. They stand in the system prompt, which no compaction touches.
  const parents = new Map()

  // Never rejects either, since any exception before a tool stops that tool.
  const tell = async (name, id, more) => {
    try {
      if (!parents.has(id)) parents.set(id, await findParent(id))
    } catch {
      return {}
    }
    const session = parents.get(id) ? { session_id: parents.get(id), agent_id: id } : { session_id: id }
    const answer = await run({ hook_event_name: name, cwd: directory, ...session, ...more })
    if (answer.rules !== undefined) rules.set(id, answer.rules)
    if (answer.systemMessage) show?.(answer.systemMessage, answer.refusal ? "warning" : "info").catch(() => {})
    return answer
  }

  return {
    rules,
    tell,
    atPrompt: async (id, prompt) => (await tell("chat.message", id, { prompt })).context,
    beforeTool: async (id, tool_name, tool_input) => {
      if (!CHECKED_TOOLS.includes(tool_name)) return
      const { refusal } = await tell("tool.execute.before", id, { tool_name, tool_input })
      if (refusal) throw new Error(refusal)
    },
    afterTool: async (id, tool_name, tool_input, result) =>
      (await tell("tool.execute.after", id, { tool_name, tool_input, exit_code: result?.metadata?.exit })).context,
  }
}

// OpenCode 1 calls this.
const server = async ({ client, directory }) => {
  const ice = connect(
    directory,
    async (id) => (await client.session.get({ path: { id } })).data?.parentID,
    (message, variant) => client.tui.showToast({ body: { message, variant } }),
  )
  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      const text = await ice.atPrompt(sessionID, typed.map((part) => part.text).join("\n"))
      if (!text || !parts.length) return
      const id = `${parts.at(-1).id}ice` // Parts are sorted by id, so this follows the user's words.
      parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      if (ice.rules.get(sessionID)) system.push(ice.rules.get(sessionID))
    },
    "tool.execute.before": ({ sessionID, tool }, { args }) => ice.beforeTool(sessionID, tool, args),
    "tool.execute.after": async ({ sessionID, tool, args }, result) => {
      const text = await ice.afterTool(sessionID, tool, args, result)
      if (text && typeof result?.output === "string") result.output += `\n\n${text}`
    },
    event: async ({ event: { type, properties } }) => {
      if (["session.idle", "session.compacted"].includes(type)) await ice.tell(type, properties.sessionID)
    },
  }
}

// OpenCode 2 calls this. It lets no such plugin show the user a line.
const setup = async ({ location, session, tool, event }) => {
  if (!session?.hook) return // Late versions of OpenCode 1 call it too, without these hooks.
  const ice = connect(location.directory, async (sessionID) => (await session.get({ sessionID })).parentID)
  await session.hook("prompt", async (call) => {
    const text = await ice.atPrompt(call.sessionID, call.prompt.text)
    if (text) call.metadata = { ...call.metadata, ice: text } // Stored with the message, apart from the user's words.
  })
  await session.hook("context", (request) => {
    const rules = ice.rules.get(request.sessionID)
    if (rules) request.system.push({ type: "text", text: rules })
    for (const { metadata, content } of request.messages) {
      if (metadata?.ice) content.push({ type: "text", text: metadata.ice })
    }
  })
  await tool.hook("execute.before", (call) => ice.beforeTool(call.sessionID, call.tool, call.input))
  await tool.hook("execute.after", async (call) => {
    if (call.status !== "completed") return
    const text = await ice.afterTool(call.sessionID, call.tool, call.input, call.result)
    const { content } = call.result
    const parts = typeof content === "string" ? [{ type: "text", text: content }] : content
    if (text && parts) call.result = { ...call.result, content: [...parts, { type: "text", text }] }
  })
  // OpenCode waits for this, unlike for the events below, which a run with no terminal may not outlive.
  await session.hook("experimental.idle", ({ sessionID }) => ice.tell("session.idle", sessionID))

  // The stream has the events of every project that this server holds, so only sessions that we have met count.
  const stop = new AbortController()
  const follow = async () => {
    for await (const { type, data } of event.subscribe({ signal: stop.signal })) {
      if (!ice.rules.has(data?.sessionID)) continue
      if (type === "session.compaction.ended") await ice.tell("session.compacted", data.sessionID)
      if (TURN_ENDS.includes(type)) await ice.tell("session.idle", data.sessionID)
    }
  }
  follow().catch(() => {})
  return () => stop.abort()
}

export default { id: "ice", server, setup }

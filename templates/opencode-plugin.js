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

export const Ice = async ({ client, directory }) => {
  const rules = new Map() // By session. They stand in the system prompt, which no compaction touches.
  const parents = new Map()

  const parentOf = async (id) => {
    if (!parents.has(id)) parents.set(id, (await client.session.get({ path: { id } })).data?.parentID)
    return parents.get(id)
  }

  const tell = async (name, id, more) => {
    const parent = await parentOf(id)
    const session = parent ? { session_id: parent, agent_id: id } : { session_id: id }
    const answer = await run({ hook_event_name: name, cwd: directory, ...session, ...more })
    if (answer.rules !== undefined) rules.set(id, answer.rules)
    return answer
  }

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const typed = parts.filter((part) => part.type === "text" && !part.synthetic)
      const prompt = typed.map((part) => part.text).join("\n")
      const { context: text } = await tell("chat.message", sessionID, { prompt })
      if (!text || !parts.length) return
      const id = `${parts.at(-1).id}ice` // Parts are sorted by id, so this follows the user's words.
      parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      if (rules.get(sessionID)) system.push(rules.get(sessionID))
    },
    "tool.execute.before": async ({ sessionID, tool }, { args }) => {
      if (!["bash", "edit", "multiedit", "write", "apply_patch", "patch"].includes(tool)) return
      // Any exception here stops the tool, so only a refusal may raise one.
      const call = { tool_name: tool, tool_input: args }
      const { refusal, notice } = await tell("tool.execute.before", sessionID, call).catch(() => ({}))
      if (!refusal) return
      client.tui.showToast({ body: { message: notice, variant: "warning" } }).catch(() => {})
      throw new Error(refusal)
    },
    "tool.execute.after": async ({ sessionID, tool, args }, result) => {
      const call = { tool_name: tool, tool_input: args, exit_code: result?.metadata?.exit }
      const { context: text } = await tell("tool.execute.after", sessionID, call)
      if (text && typeof result?.output === "string") result.output += `\n\n${text}`
    },
    event: async ({ event }) => {
      if (["session.idle", "session.compacted"].includes(event.type)) await tell(event.type, event.properties.sessionID)
    },
  }
}

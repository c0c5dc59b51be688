"""One short conversation, as each agent and export writes it."""

import json

from helpers import jsonl, ledger

T = "2026-03-01T10:00:00Z"


def claude(uuid, kind, content, session="s-1", **more):
    message = {"role": kind, "content": content, "id": more.pop("reply", None)}
    return {"type": kind, "uuid": uuid, "sessionId": session, "timestamp": T, "message": message, **more}


def codex(kind, **payload):
    return {"timestamp": T, "type": "response_item", "payload": {"type": kind, **payload}}


def node(parent, role, text, time, **more):
    content = {"content_type": "text", "parts": [text, {"asset_pointer": "x"}]}
    return {"parent": parent, "message": {"author": {"role": role}, "content": content, "create_time": time, **more}}


CALL = {"type": "tool_use", "id": "c1", "name": "sh", "input": {"run": "pwd"}}
RESULT = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "/srv"}]}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "sh", "arguments": '{"run": "pwd"}'}}
GEMINI_CALL = {"id": "c1", "name": "sh", "args": {"run": "pwd"}}
GEMINI_DONE = GEMINI_CALL | {"result": [{"functionResponse": {"response": {"output": "/srv"}}}]}
WITH_TOOLS = {
    "Claude Code": jsonl(
        [
            {"type": "file-history-snapshot"},
            claude("0", "user", "Injected.", isMeta=True),
            claude("1", "user", "<system-reminder>Injected.</system-reminder>Where am I?"),
            claude("2", "assistant", [{"type": "thinking", "thinking": "Hm."}], reply="m"),
            claude("3", "assistant", [{"type": "text", "text": "Looking."}], reply="m"),
            claude("4", "assistant", [CALL], reply="m"),
            claude("5", "user", [RESULT]),
            claude("6", "assistant", "Overloaded.", isApiErrorMessage=True),
            claude("7", "user", "A recap.", isCompactSummary=True),
        ]
    ),
    "Codex": jsonl(
        [
            {"type": "session_meta", "payload": {"id": "s-1"}},
            codex("message", role="developer", content=[{"text": "Injected."}]),
            codex("message", role="user", content=[{"text": "# AGENTS.md for x"}]),
            {"type": "event_msg", "payload": {"type": "user_message", "message": "Where am I?"}},
            codex("message", role="user", content=[{"text": "Where am I?"}]),
            codex("message", role="assistant", content=[{"text": "Looking."}]),
            codex("function_call", name="sh", call_id="c1", arguments='{"run": "pwd"}'),
            codex("function_call_output", call_id="c1", output="/srv"),
        ]
    ),
    "Gemini CLI": jsonl(
        [
            {"sessionId": "s-1", "projectHash": "x"},
            {"id": "1", "type": "user", "content": [{"text": "Where am I?<hook_context>x</hook_context>"}]},
            {"id": "2", "type": "gemini", "content": "", "toolCalls": [GEMINI_CALL]},
            {"id": "2", "type": "gemini", "content": "Looking.", "toolCalls": [GEMINI_DONE]},
            {"id": "3", "type": "user", "content": "Taken back."},
            {"$rewindTo": "3"},
        ]
    ),
    "OpenAI": json.dumps(
        [
            {"role": "system", "content": "Injected."},
            {"role": "user", "content": "Where am I?"},
            {"role": "assistant", "content": "Looking.", "tool_calls": [OPENAI_CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "/srv"},
        ]
    ),
    "Anthropic": json.dumps(
        {
            "system": "Injected.",
            "messages": [
                {"role": "user", "content": "Where am I?"},
                {"role": "assistant", "content": [{"type": "text", "text": "Looking."}, CALL]},
                {"role": "user", "content": [RESULT]},
            ],
        },
        indent=1,
    ),
}
CHATGPT = {
    "id": "g-1",
    "title": "Places",
    "mapping": {
        "root": {"message": None},
        "h": node("root", "user", "Injected.", 1772359200, metadata={"is_visually_hidden_from_conversation": True}),
        "q": node("h", "user", "Where am I?", 1772359200.5),
        "old": node("q", "assistant", "Regenerated away.", 1772359201),
        "new": node("q", "assistant", "Looking.", 1772359202),
    },
}
CLAUDE_AI = {
    "uuid": "a-1",
    "chat_messages": [
        {"sender": "human", "text": "Where am I?", "content": []},
        {"sender": "assistant", "text": "Stale.", "content": [{"type": "text", "text": "Looking."}]},
    ],
}
AIDER = "\n# aider chat started at 2026-03-01 10:00:00\n\n#### Where am I?  \n\nLooking.\n"


def said(vault):
    return [[(turn.role, turn.text) for turn in turns] for turns in ledger(vault)]

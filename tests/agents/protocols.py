"""How a running agent is given one prompt after another, in JSON lines.

Each protocol starts a conversation, and returns a function that sends a prompt and waits for the end of its turn.
"""

import json
from itertools import count


class Channel:
    def __init__(self, process):
        self._process, self._ids = process, count(1)

    def send(self, **message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def wait_for(self, condition):
        for message in map(json.loads, self._process.stdout):
            if condition(message):
                return message
        raise AssertionError("The agent ended without an answer.")

    def call(self, method, **params):
        number = next(self._ids)
        self.send(jsonrpc="2.0", id=number, method=method, params=params)
        answer = self.wait_for(lambda message: message.get("id") == number and "method" not in message)
        assert "result" in answer, answer
        return answer["result"]


def stream_json(channel, project):
    def say(text):
        channel.send(type="user", message={"role": "user", "content": text})
        channel.wait_for(lambda message: message["type"] == "result")

    return say


def greet_app_server(channel):
    channel.call("initialize", clientInfo={"name": "tests", "version": "1"})
    channel.send(method="initialized")


def app_server(channel, project):
    greet_app_server(channel)
    thread = channel.call("thread/start", cwd=str(project))["thread"]["id"]

    def say(text):
        channel.call("turn/start", threadId=thread, input=[{"type": "text", "text": text}])
        return channel.wait_for(lambda message: message.get("method") == "turn/completed")

    return say


def agent_client(channel, project):
    """The Agent Client Protocol."""
    channel.call("initialize", protocolVersion=1, clientCapabilities={})
    session = channel.call("session/new", cwd=str(project), mcpServers=[])["sessionId"]
    return lambda text: channel.call("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])

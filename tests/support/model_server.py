"""A scripted model on loopback, which speaks the Messages, Responses, Chat Completions and Gemini APIs.

It decides by the latest user message: `run: COMMAND` calls the shell tool and then says FINISHED,
`ask` puts a question to the user, `hang` never answers, `fail` is an HTTP 400, and all else gets a greeting.
"""

import itertools
import json
import re
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FINISHED = "The command has finished."
GREETING = "Hello from the scripted model."
QUESTION = "Which colour should it be?"
_ASK = "(question)"
_OPTIONS = [{"label": label, "description": label} for label in ("Red", "Blue")]
_QUESTION = {"question": QUESTION, "header": "Colour", "options": _OPTIONS}
_ADDED = re.compile(r"\s*<(current_datetime|system.reminder|reminder)>.*?</\1>\s*", re.DOTALL)  # by the agent
_ids = itertools.count()


class ModelServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), ModelHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.authorizations = []
        self.requests = []  # those of the conversation, as (path, body)
        self.hanging = threading.Event()
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # agents hang up when they are interrupted


def _latest_instruction(items):
    """The script's word in the latest user message that has one, and whether a tool has answered since."""
    answered = False
    for item in reversed(items):
        content = item.get("content") or item.get("parts") or []
        parts = [{"text": content}] if isinstance(content, str) else content
        answered |= item.get("type") == "function_call_output" or item.get("role") == "tool"
        for part in reversed(parts) if item.get("role") == "user" else ():
            answered |= "tool_use_id" in part or "functionResponse" in part
            said = _ADDED.sub("", part.get("text", ""))
            if found := re.match(r"(run: .*|ask|hang|fail|hello)\s*\Z", said, re.DOTALL):
                return found[1].strip(), answered
    return "hello", answered


class ModelHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.converse(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def converse(self, request):
        headers = self.headers
        self.server.authorizations.append(
            headers["x-api-key"] or headers["Authorization"] or headers["x-goog-api-key"]
        )
        items = request.get("messages") or request.get("input") or request.get("contents") or []
        instruction, answered = _latest_instruction(items)
        if request.get("tools"):
            self.server.requests.append((self.path, request))
        else:  # a side request, as for a title
            instruction = "hello"
        if instruction == "ask":
            instruction = f"run: {_ASK}"
        if instruction == "hang":
            self.server.hanging.set()
            self.server.closing.wait()
        elif instruction == "fail":
            error = {
                "type": "error",
                "error": {"type": "invalid_request_error", "message": "scripted failure"},
            }
            self._send(400, "application/json", json.dumps(error))
        else:
            command = instruction[5:] if instruction.startswith("run: ") and not answered else None
            stream = next(stream for part, stream in STREAMS.items() if part in self.path)
            if stream is _chat:
                stream = partial(
                    _chat, tools={tool["function"]["name"]: tool for tool in request.get("tools", ())}
                )
            events = stream(command, FINISHED if answered else GREETING)
            self._send(200, "text/event-stream", "".join(map(_as_event, events)))

    def _send(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())


def _as_event(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


def _messages(command, text):
    usage = {"input_tokens": 1200, "output_tokens": 30}
    message = {
        "id": f"msg_{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": "mock",
        "content": [],
    }
    if command:
        block = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": "Bash", "input": {}}
        arguments = {"command": command, "description": "Scripted"}
        if tool := re.fullmatch(r"(Read|Write) (\{.*\})", command):
            block["name"], arguments = tool[1], json.loads(tool[2])
        elif command == _ASK:
            block["name"], arguments = "AskUserQuestion", {"questions": [{**_QUESTION, "multiSelect": False}]}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if command else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def _responses(command, text):
    if command:
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
        item = {
            "type": "function_call",
            "call_id": f"call_{next(_ids)}",
            "name": "exec_command",
            "arguments": arguments,
        }
    else:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    response = {"id": f"resp_{next(_ids)}"}
    usage = {"input_tokens": 1200, "output_tokens": 30, "total_tokens": 1230}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]


def _chat(command, text, tools):
    """Several agents speak this, each with its own names for the tools."""
    delta = {"role": "assistant", "content": text}
    if command:
        name, arguments = "bash", {"command": command}
        if command == _ASK:
            name, arguments = "question", {"questions": [_QUESTION]}
        elif "run_shell_command" in tools:
            name = "run_shell_command"
        elif "description" in tools["bash"]["function"]["parameters"].get("required", ()):
            arguments["description"] = "Scripted"
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": f"call_{next(_ids)}", "type": "function", "function": function}
        delta = {"role": "assistant", "tool_calls": [call]}
    chunk = {"id": f"chat_{next(_ids)}", "object": "chat.completion.chunk", "model": "mock-model"}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if command else "stop"}
    usage = {"prompt_tokens": 1200, "completion_tokens": 30, "total_tokens": 1230}
    return [
        {**chunk, "choices": [{"index": 0, "delta": delta}]},
        {**chunk, "choices": [end], "usage": usage},
        "[DONE]",
    ]


def _gemini(command, text):
    part = {"text": text}
    if command == _ASK:
        part = {
            "functionCall": {"name": "ask_user", "args": {"questions": [{**_QUESTION, "type": "choice"}]}}
        }
    elif command:
        part = {
            "functionCall": {
                "name": "run_shell_command",
                "args": {"command": command, "description": "Scripted"},
            }
        }
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    usage = {"promptTokenCount": 1200, "candidatesTokenCount": 30, "totalTokenCount": 1230}
    return [{"candidates": [candidate], "usageMetadata": usage}]


STREAMS = {"/messages": _messages, "/responses": _responses, "/chat/": _chat, "/models/": _gemini}

"""A model on loopback that follows a script, in Anthropic's dialect and OpenAI's two."""

import itertools
import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
_numbers = itertools.count()


class Call(NamedTuple):
    tool: str
    arguments: dict
    namespace: str | None = None  # only the Responses API has them


class Refusal(NamedTuple):
    message: str
    status: int = 400
    error: dict | None = None  # fields of the body's `error`
    headers: dict | None = None


class Silence:
    """No answer, until the model is closed."""


def _messages(step):
    calls = isinstance(step, list)
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    message = {"id": f"msg_{next(_numbers)}", "type": "message", "role": "assistant"}
    message |= {"model": "claude-sonnet-4-5", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    for index, part in enumerate(step if calls else [step]):
        if calls:
            block = {"type": "tool_use", "id": f"toolu_{next(_numbers)}", "name": part.tool}
            block["input"] = {}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(part.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": part}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(step):
    response = {"id": f"resp_{next(_numbers)}"}
    yield {"type": "response.created", "response": response}
    for part in step if isinstance(step, list) else [step]:
        if isinstance(part, Call):
            item = {"type": "function_call", "call_id": f"call_{next(_numbers)}", "name": part.tool}
            item |= {"arguments": json.dumps(part.arguments), "namespace": part.namespace}
        else:
            item = {"type": "message", "role": "assistant", "id": f"msg_{next(_numbers)}"}
            item["content"] = [{"type": "output_text", "text": part}]
        yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    yield {"type": "response.completed", "response": response | {"usage": usage}}


def _chat(step):
    delta, reason = {"role": "assistant", "content": step}, "stop"
    if isinstance(step, list):
        functions = ({"name": c.tool, "arguments": json.dumps(c.arguments)} for c in step)
        calls = [
            {"index": index, "id": f"call_{next(_numbers)}", "type": "function", "function": each}
            for index, each in enumerate(functions)
        ]
        delta, reason = {"role": "assistant", "tool_calls": calls}, "tool_calls"
    chunk = {"id": f"chat_{next(_numbers)}", "object": "chat.completion.chunk", "model": "mock"}
    usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
    yield chunk | {"choices": [{"index": 0, "delta": delta}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}], "usage": usage}


_DIALECTS = {"/v1/messages": _messages, "/v1/responses": _responses, "/v1/chat/completions": _chat}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        dialect = _DIALECTS.get(self.path.partition("?")[0])
        step = self.server.take(json.loads(body)) if dialect else Refusal("no such path")
        if isinstance(step, Silence):
            self.server.closed.wait()
        elif isinstance(step, Refusal):
            error = {"type": "invalid_request_error", "message": step.message}
            text = json.dumps({"type": "error", "error": error | (step.error or {})})
            self._send(step.status, "application/json", text, step.headers)
        else:
            events = (
                f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
                if "type" in event
                else f"data: {json.dumps(event)}\n\n"
                for event in dialect([step] if isinstance(step, Call) else step)
            )
            end = "data: [DONE]\n\n" if dialect is _chat else ""
            self._send(200, "text/event-stream", "".join(events) + end)

    def _send(self, status, kind, text, headers=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class MockModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.closed = threading.Event()
        self._steps = deque(["Done."])
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def will(self, *steps):
        """One step answers each request, and the last one repeats.

        A step is text, a Call, a list of parallel Calls, a Refusal or a Silence.
        """
        self._steps = deque(steps)

    def take(self, request):
        self.requests.append(request)
        return self._steps.popleft() if len(self._steps) > 1 else self._steps[0]

    @property
    def heard(self):
        """The last request, as text to search."""
        return json.dumps(self.requests[-1], ensure_ascii=False)

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()

"""A fake of the paid APIs: a local HTTP server, and replies in each API's wire format.

It refuses what `fake_rules` says that the API, and the server of its `profile`, refuse.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from tests.agents import fake_rules

Json = dict[str, Any]


@dataclass
class Answer:
    body: list[Json] | Json  # a list is a stream of events
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    dropped: bool = False  # the connection closes with bytes still owed


class FakeProvider(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answers: list[Answer] = []
        self.bodies: list[Json] = []
        self.headers: list[str] = []
        self.paths: list[str] = []
        self.ports: list[int] = []  # of the client, so one for each connection
        self.refusals: list[str] = []
        self.profile: str | None = None
        self.window = 10_000_000  # bytes of a request
        self.hung_up = threading.Semaphore(0)

    def will(self, *answers: Answer | list[Json]) -> None:
        self.answers += [each if isinstance(each, Answer) else Answer(each) for each in answers]

    def answer(self, path: str, raw: bytes) -> Answer:
        self.bodies.append(body := json.loads(raw))
        try:
            fake_rules.need(len(raw) <= self.window, "This is over the maximum context length.")
            fake_rules.APIS[urlsplit(path).path.rpartition("/")[2]](body)
            if self.profile:
                fake_rules.PROFILES[self.profile](body)
        except fake_rules.Refused as refusal:
            self.refusals.append(str(refusal))
            return Answer(
                {"error": {"type": "invalid_request_error", "message": str(refusal)}}, 400
            )
        answer = self.answers.pop(0)
        for event in answer.body if answer.status == 200 else ():
            if event.get("delta") and "signature" in event["delta"]:
                event["delta"]["signature"] = fake_rules.signature(body, body["messages"])
        return answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FakeProvider

    def do_POST(self) -> None:
        self.server.headers.append(str(self.headers))
        self.server.paths.append(self.path)
        self.server.ports.append(self.client_address[1])
        answer = self.server.answer(self.path, self.rfile.read(int(self.headers["content-length"])))
        if isinstance(answer.body, list):
            kind, text = "text/event-stream", "".join(map(_frame, answer.body))
        else:
            kind, text = "application/json", json.dumps(answer.body)
        self.send_response(answer.status)
        headers = {"content-type": kind, "content-length": str(len(text) + answer.dropped)}
        for name, value in (headers | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())
        self.close_connection = answer.dropped

    def finish(self) -> None:
        super().finish()
        self.server.hung_up.release()

    def log_message(self, *_: Any) -> None:
        pass


def _frame(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


@contextmanager
def serve() -> Iterator[FakeProvider]:
    with FakeProvider() as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


# Each reply thinks, says `text` in two pieces, and calls `look` once for each of `calls`.
# It reads 10 new tokens and 4 cached ones, and writes 5.


def anthropic(text: str, *calls: str, end: str = "done") -> list[Json]:
    thinking = [{"type": "thinking_delta", "thinking": "Hm."}]
    thinking += [{"type": "signature_delta", "signature": "sealed"}]
    blocks: list[tuple[Json, list[Json]]] = [
        ({"type": "thinking", "thinking": "", "signature": ""}, thinking),
        ({"type": "redacted_thinking", "data": "hidden"}, []),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": t} for t in _two(text)]),
    ]
    for n, arguments in enumerate(calls):
        pieces = [{"type": "input_json_delta", "partial_json": t} for t in _two(arguments)]
        blocks.append(({"type": "tool_use", "id": f"c{n}", "name": "look", "input": {}}, pieces))
    usage = {"input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 4}
    message = {"id": "m", "type": "message", "role": "assistant", "content": [], "usage": usage}
    events: list[Json] = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    done = "tool_use" if calls else "end_turn"
    stop = {"stop_reason": {"done": done, "long": "max_tokens", "refused": "refusal"}[end]}
    last = {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}
    return [*events, last, {"type": "message_stop"}]


def chat(text: str, *calls: str, end: str = "done") -> list[Json]:
    deltas: list[Json] = [{"role": "assistant", "reasoning_content": "sealed"}]
    deltas += [{"content": piece} for piece in _two(text)]
    for n, arguments in enumerate(calls):
        first = {"index": n, "id": f"c{n}", "type": "function", "function": {"name": "look"}}
        rest = [{"index": n, "function": {"arguments": piece}} for piece in _two(arguments)]
        deltas += [{"tool_calls": [part]} for part in (first, *rest)]
    done = "tool_calls" if calls else "stop"
    finish = {"done": done, "long": "length", "refused": "content_filter"}[end]
    usage = {"prompt_tokens": 14, "completion_tokens": 5}
    return [
        *({"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": 4}}},
    ]


def responses(text: str, *calls: str, end: str = "done") -> list[Json]:
    part = {"type": "output_text", "text": text, "annotations": []}
    if end == "refused":
        part = {"type": "refusal", "refusal": "No."}
    items: list[Json] = [
        {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"},
        {"type": "message", "id": "m", "role": "assistant", "content": [part]},
    ]
    items += [
        {"type": "function_call", "call_id": f"c{n}", "name": "look", "arguments": arguments}
        for n, arguments in enumerate(calls)
    ]
    usage = {"input_tokens": 14, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 4}}
    status = "incomplete" if end == "long" else "completed"
    response: Json = {"status": status, "output": items, "usage": usage}
    if end == "long":
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    return [
        *({"type": "response.output_text.delta", "delta": piece} for piece in _two(text)),
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": f"response.{status}", "response": response},
    ]


def chunks(*deltas: Json, finish: str = "stop", **last: Any) -> list[Json]:
    """A reply of Chat Completions, delta by delta."""
    events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return [*events, {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], **last}]


def blocks(*parts: tuple[Json, ...], stop: str = "end_turn", **usage: Any) -> list[Json]:
    """A reply of Claude's. Each part is a block, and then its deltas."""
    events = anthropic("")[:1]
    for index, (block, *deltas) in enumerate(parts):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
    last = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": 5, **usage}}
    return [*events, {"type": "message_delta", **last}, {"type": "message_stop"}]


def _two(text: str) -> list[str]:
    return [text[:2], text[2:]]

"""What each provider refuses, by its documents and by the errors quoted in public reports."""

import base64
import hashlib
import json
import re
from itertools import pairwise

NAME = r"[a-zA-Z0-9_-]{1,64}"
UNIONS = {"anyOf", "oneOf", "allOf"}
IMAGES, PDF = {"image/png", "image/jpeg", "image/gif", "image/webp"}, {"application/pdf"}
MAGIC = {
    "image/png": b"\x89PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
    "application/pdf": b"%PDF",
}


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def nodes(schema):
    if isinstance(schema, dict):
        yield schema
    for each in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(each, dict | list):
            yield from nodes(each)


def signature(body, before):
    """Claude's thinking is bound to the system prompt, the tools and the earlier messages."""
    prefix = json.dumps([body.get("system"), body.get("tools"), before], sort_keys=True)
    return "sealed" + hashlib.sha256(prefix.encode()).hexdigest()


def _bytes_are(media_type, data, allowed):
    need(media_type in allowed, f"media_type: Input should be one of {sorted(allowed)}")
    content = base64.b64decode(data, validate=True)
    need(content.startswith(MAGIC[media_type]), f"The image or file is not valid {media_type}.")


def _url_is(url, allowed):
    need(found := re.fullmatch(r"data:([^;]+);base64,(.*)", url), "Invalid data URL.")
    _bytes_are(*found.groups(), allowed)


def _parts(content):
    return [] if isinstance(content, str) else content


def anthropic_files(role, blocks):
    for block in blocks:
        if block["type"] == "tool_result":
            anthropic_files(role, _parts(block["content"]))
        elif block["type"] in ("image", "document"):
            source, allowed = block["source"], IMAGES if block["type"] == "image" else PDF
            need(role == "user" and source["type"] == "base64", "image: not permitted here")
            _bytes_are(source["media_type"], source["data"], allowed)


def chat_files(message):
    for part in _parts(message["content"]):
        if part["type"] in ("text", "thinking"):
            continue
        need(message["role"] == "user", "Image URLs are only allowed for role 'user'.")
        if part["type"] == "image_url":
            _url_is(part["image_url"]["url"], IMAGES)
        elif part["type"] == "input_audio":
            need(part["input_audio"]["format"] in ("wav", "mp3"), "input_audio.format: invalid")
        else:
            need(part["type"] == "file" and part["file"]["filename"], "Missing file.filename.")
            _url_is(part["file"]["file_data"], PDF)


def responses_files(parts):
    for part in parts:
        if part["type"] == "input_image":
            _url_is(part["image_url"], IMAGES)
        elif part["type"] == "input_file":
            need(part["filename"], "Missing required parameter: filename.")
            _url_is(part["file_data"], PDF)
        else:
            need(part["type"] == "input_text", f"Invalid value: {part['type']!r}.")


def anthropic(body):
    turns, ids, waiting = body["messages"], [], []
    need(turns and turns[-1]["role"] == "user", "The conversation must end with a user message.")
    need(body.get("system", "x").strip(), "system: text content blocks must be non-empty")
    for index, turn in enumerate(turns):
        blocks = turn["content"]
        need(blocks, f"messages.{index}: all messages must have non-empty content")
        anthropic_files(turn["role"], blocks)
        results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        first = [b.get("tool_use_id") for b in blocks[: len(waiting)]]
        need(
            sorted(results) == sorted(waiting) and first == results,
            "`tool_use` ids were found without `tool_result` blocks immediately after",
        )
        waiting = [b["id"] for b in blocks if b["type"] == "tool_use"]
        ids += waiting
        for block in blocks:
            if block["type"] == "text":
                need(block["text"].strip(), "text content blocks must contain non-whitespace text")
            elif block["type"] == "tool_use":
                need(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id: bad pattern")
                need(block["name"] and isinstance(block["input"], dict), "tool_use: bad input")
            elif block["type"] == "thinking":
                need(
                    block["signature"] == signature(body, turns[:index]),
                    f"messages.{index}.content.0: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation.",
                )
    need(len(ids) == len(set(ids)), "`tool_use` ids must be unique")
    for tool in body.get("tools", ()):
        schema = tool["input_schema"]
        need(re.fullmatch(NAME, tool["name"]), "tools.name: bad pattern")
        need(schema.get("type") == "object", "input_schema.type: Input should be 'object'")
        need(not UNIONS & schema.keys(), "input_schema does not support unions at the top level")
    for node in nodes(body.get("output_config", {}).get("format", {}).get("schema", {})):
        closed = node.get("type") != "object" or node.get("additionalProperties") is False
        need(closed, "For 'object' type, 'additionalProperties' must be explicitly set to false")


def messages_api(body):
    """A reply that paused goes back as the last message. Any other is a prefill."""
    last = body["messages"][-1] if body["messages"] else {"content": []}
    if any(b["type"] in ("server_tool_use", "mcp_tool_use", "compaction") for b in last["content"]):
        more = {"role": "user", "content": [{"type": "text", "text": "."}]}
        body = body | {"messages": [*body["messages"], more]}
    anthropic(body)


def openai_schema(schema):
    need(schema.get("type") == "object", "schema must be a JSON Schema of 'type: \"object\"'")
    need(not (UNIONS | {"enum", "not"}) & schema.keys(), "schema must not have a union at the top")
    need("properties" in schema, "object schema missing properties")
    for node in nodes(schema):
        need(node.get("type") != "array" or "items" in node, "array schema missing items")


def chat(body):
    waiting = []
    need(body["messages"], "messages: empty array")
    for message in body["messages"]:
        chat_files(message)
        if message["role"] == "tool":
            need(message["tool_call_id"] in waiting, "a 'tool' message must answer 'tool_calls'")
            waiting.remove(message["tool_call_id"])
            continue
        need(not waiting, "'tool_calls' must be followed by tool messages")
        for call in message.get("tool_calls", ()):
            waiting.append(call["id"])
            need(re.fullmatch(NAME, call["function"]["name"]), "function.name: bad pattern")
            need(len(call["id"]) <= 40, "Invalid 'messages[1].tool_calls[0].id': string too long.")
    need(not waiting, "'tool_calls' must be followed by tool messages")
    for tool in body.get("tools", ()):
        openai_schema(tool["function"]["parameters"])
    if shape := body.get("response_format", {}).get("json_schema"):
        openai_schema(shape["schema"])


def responses(body):
    items = body["input"]
    need(items, "input is required")
    calls = [item for item in items if item.get("type") == "function_call"]
    outputs = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    need(sorted(c["call_id"] for c in calls) == sorted(outputs), "No tool output found for a call")
    need(all(re.fullmatch(NAME, call["name"]) for call in calls), "input.name: bad pattern")
    for item, following in pairwise([*items, {"role": "user"}]):
        if item.get("role") == "user" or item.get("type") == "function_call_output":
            responses_files(_parts(item.get("content") or item.get("output") or ""))
        if item.get("type") == "reasoning":
            need(following.get("role") != "user", "'reasoning' lacks its required following item")
            need(item["encrypted_content"] == "sealed", "The content could not be verified.")
    for tool in body.get("tools", ()):
        openai_schema(tool["parameters"])
    if shape := body.get("text", {}).get("format"):
        openai_schema(shape["schema"])


def _calling(body):
    return [message for message in body["messages"] if message.get("tool_calls")]


def gemini(body):
    need(
        all(message["content"] for message in body["messages"] if message["role"] == "user"),
        "empty",
    )
    for message in _calling(body):
        signed = message["tool_calls"][0].get("extra_content", {}).get("google", {})
        need(
            signed.get("thought_signature") in ("sealed", "skip_thought_signature_validator"),
            "Function call is missing a thought_signature in functionCall parts.",
        )


def openrouter(body):
    for message in _calling(body):
        for detail in message.get("reasoning_details", ()):
            whole = (detail.get("text"), detail.get("signature")) == ("Hm, so.", "sealed")
            need(whole, "Invalid `signature` in `thinking` block")


def deepseek(body):
    need("response_format" not in body, "This response_format type is unavailable now")
    need(
        all("reasoning_content" in message for message in _calling(body)),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    )


def vllm(body):
    """It takes tools with a schema, and never calls one. A refusal makes that easier to see."""
    need(not {"tools", "response_format"} <= body.keys(), "the grammar leaves no way to a tool")
    for one, other in pairwise(body["messages"]):
        need(one["role"] != other["role"] or one["role"] == "tool", "Roles must alternate")


def azure(body):
    need(
        "max_tokens" not in body,
        "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    )
    need("extra_query" not in body, "Unrecognized request argument supplied: extra_query")


def mistral(body):
    roles = [message["role"] for message in body["messages"]]
    need("stream_options" not in body, "body.stream_options: Extra inputs are not permitted")
    need(roles[-1] != "assistant", "Expected last role User or Tool")
    need(("tool", "user") not in pairwise(roles), "Unexpected role 'user' after role 'tool'")
    for call in (call for message in _calling(body) for call in message["tool_calls"]):
        fits = re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"])
        need(fits, f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9.")


def groq(body):
    need(not {"tools", "response_format"} <= body.keys(), "json mode cannot be combined with tools")
    need(
        not any("reasoning_content" in message for message in body["messages"]),
        "'messages.1' : property 'reasoning_content' is unsupported",
    )


def text_only(body):
    need(
        all(isinstance(message["content"], str) for message in body["messages"]),
        "Invalid content type. image_url is only supported by certain models.",
    )


APIS = {"messages": messages_api, "completions": chat, "responses": responses}
PROFILES = {f.__name__: f for f in (gemini, openrouter, deepseek, vllm, azure, mistral, groq)}
PROFILES["text_only"] = text_only

"""Turns what any provider's SDK raises into a `ModelFailed` with its true status and a remedy."""

import re
from collections.abc import Mapping
from typing import Any

import httpx2

from icecli.base.encoding import one_line
from icecli.base.errors import REFUSALS
from icecli.base.files import ice_home
from icecli.base.secrets import redact
from icecli.models.language import ModelFailed

MALFORMED = (ValueError, TypeError, AttributeError, LookupError)  # The SDKs do not check what a server sends.
_LONGEST_WAIT = 20  # Seconds. A longer Retry-After is left to the caller.
# An error inside a stream comes under status 200, with only a type or a code.
_STATUSES = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "api_error": 500,
    "server_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}
TOO_LONG = re.compile(
    r"(?i)(prompt|input|request|message)s? (is |was )?too (long|large)|request_too_large|context_length_exceeded"
    r"|maximum context length|exceed.{0,60}context|input token count.{0,40}exceeds|longer than.{0,40}(context|length)"
)
_BAD_CONTENT = re.compile(
    r"(?i)content.(policy|filter|management)|usage polic|invalid_prompt|flagged|(process|invalid|decode).{0,10}image"
)
_OTHER_CAUSE = re.compile(
    r"(?i)credit|billing|balance|funds|quota|usage limit|api.?key|account|organi[sz]ation|header"
    r"|param|argument|schema|\bmodel\b|_tokens|temperature|top_[kp]|\btools\b|tool_choice|extra inputs"
    r"|thinking|reasoning"
)
_BAD_KEY = re.compile(r"(?i)api.?key.{0,20}(not valid|invalid|expired)|(invalid|incorrect) (x-)?api.?key")
_NO_CREDIT = re.compile(r"(?i)credit balance|insufficient.(quota|credit|balance|funds)|billing.(error|hard)")
_TOOLS = re.compile(r"(?i)\btools?\b|tool.choice|tool.call(s|ing)?\b|function.call")
_NOT_OFFERED = re.compile(r"(?i)support|requires|not (enabled|allowed|permitted|available)|unrecognized|unknown")


class ServerError(Exception):
    """An error that a server sent and that no SDK raised, in the shape of those that they do."""

    def __init__(self, body: dict[str, Any], response: httpx2.Response | None = None) -> None:
        super().__init__(body)
        self.body, self.response = body, response


def translate(error: Exception, name: str, key_variable: str, seconds: int) -> ModelFailed:
    if _is_timeout(error):
        failure = ModelFailed(
            f"{name} was silent for {seconds} seconds, so the call was ended.",
            f"Try again, or raise `model_timeout` in {ice_home() / 'settings.yaml'}.",
        )
        failure.status = 504
        return failure
    status, words = _status(error), _words(error)
    remedy = "Try again, or choose another model."
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(words)):
        status, remedy = 403 if status == 403 else 401, f"Check {key_variable}."
    elif status == 402 or _NO_CREDIT.search(words):
        remedy = f"Add credit to the account of {key_variable}, or choose another model."
    elif status == 429:
        remedy = "That is a rate limit or a used-up quota: wait, and try again."
    elif status == 413 or TOO_LONG.search(words):
        status = status if status in REFUSALS else 400
        remedy = f"Send less, or lower `window` in {ice_home() / 'settings.yaml'}."
    elif status in REFUSALS:
        remedy = f"{'Put it another way' if blames_message(status, words) else 'Change that'}, or choose another model."
    elif status == 404:
        remedy = "Check the model's name."
    elif status is None:
        remedy = "Check that the server is running, and its address."
    what = f"answered {status}" if status else "could not be reached, or broke off"
    failure = ModelFailed(f"{name} {what} ({one_line(detail_of(error), 300).rstrip('.')}).", remedy)
    failure.status, failure.retry_after = status or 502, _retry_after(error)
    failure.blames_message = blames_message(failure.status, words)
    return failure


def blames_message(status: int, detail: str) -> bool:
    """Return whether a provider's error faults what was said. Its status alone cannot tell: low credit is a 400 too.

    A refusal that names no other cause counts, since the message would make every later request fail.
    """
    is_named = status == 413 or bool(TOO_LONG.search(detail) or _BAD_CONTENT.search(detail))
    return status in REFUSALS and (is_named or not _OTHER_CAUSE.search(detail))


def detail_of(error: Exception) -> str:
    return redact(str(_body(error).get("message") or error)[:2000]) or type(error).__name__


def refuses_tools(detail: str) -> bool:
    return bool(_TOOLS.search(detail) and _NOT_OFFERED.search(detail))


def refuses_cap(error: Exception, cap: int) -> bool:
    """Return whether it finds the limit on the reply too large.

    Coding agents ask for more than most models can give.
    """
    quoted = rf"(?=.*\b{cap}\b).*(max_\w*tokens|in the completion|output tokens)"
    bounded = r".*max_\w*tokens.{0,40}(valid range|less than or equal)"
    return _status(error) in REFUSALS and bool(re.match(f"{quoted}|{bounded}", detail_of(error), re.DOTALL))


def wait(error: Exception, delay: float | None) -> float | None:
    """Return seconds until the next try, or None if there should be none. `delay` holds unless the server names one."""
    status, words = _status(error), _words(error)
    is_passing = status is None or status in (408, 409, 429) or (status >= 500 and not TOO_LONG.search(words))
    if delay is None or not is_passing or _is_timeout(error) or _NO_CREDIT.search(words):
        return None
    for value, unit in ((_headers(error).get("retry-after-ms"), 0.001), (_retry_after(error), 1)):
        if value and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
            return float(value) * unit if float(value) * unit <= _LONGEST_WAIT else None
    return delay


def _status(error: Exception) -> int | None:
    body = _body(error)
    for code in (getattr(getattr(error, "response", None), "status_code", None), body.get("code")):
        if re.fullmatch("[45][0-9][0-9]", str(code)):
            return int(str(code))
    return _STATUSES.get(str(body.get("code"))) or _STATUSES.get(str(body.get("type")))


def _body(error: Exception) -> dict[str, Any]:
    body = getattr(error, "body", None) or getattr(error, "details", None)
    body = body[0] if isinstance(body, list) else body
    if not isinstance(body, dict):
        return {}
    inner = body.get("error") or body
    return inner if isinstance(inner, dict) else {"message": inner}


def _words(error: Exception) -> str:
    body = _body(error)
    return f"{body.get('type')} {body.get('code')} {detail_of(error)}"


def _headers(error: Exception) -> Mapping[str, str]:
    return getattr(getattr(error, "response", None), "headers", None) or {}


def _retry_after(error: Exception) -> str | None:
    in_body = re.search(r"'retryDelay': '([0-9]+)", str(_body(error).get("details")))  # Gemini sends no header.
    return _headers(error).get("retry-after") or (in_body[1] if in_body else None)


def _is_timeout(error: Exception) -> bool:
    kinds = (httpx2.ReadTimeout, httpx2.WriteTimeout)
    return isinstance(error, kinds) or isinstance(error.__cause__, kinds)

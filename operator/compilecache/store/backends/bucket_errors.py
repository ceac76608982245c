"""What went wrong with a bucket. obstore tells that only as text, which may quote a secret or a signed URL."""

import re
from collections.abc import Mapping

from compilecache.protocol.outcomes import CacheError, ErrorReason
from compilecache.store.backends.interface import TransientError

_TRANSIENT_FAULTS = {
    "TimedOut|Timeout": "did not answer in time",
    "ConnectionRefused": "refused the connection",
    "IncompleteMessage|UnexpectedEof|ConnectionReset|BrokenPipe": "closed the connection",
    "dns error": "has a name that cannot be looked up",
    "Unreachable": "cannot be reached",
}
_PERMANENT_FAULTS = {
    "UnknownIssuer": "has a certificate from an unknown authority; give that as ca.crt",
    "InvalidCertificate": "has a certificate that is not valid for it",
}
_IDENTITY_SERVICE = r"(?i)token ?request|/api/token|/security-credentials|/v1/credentials |//sts\.|AssumeRole"
# In the words of S3 and GCS, of Azure, of Google's token service, and of TLS.
_CLOCK_SKEW = r"RequestTimeTooSkewed|Request date header too|Check your iat and exp|NotValidYet"
_URL = re.compile(r"(?P<scheme>\w+://)(\S*@)?(?P<host>[\w.:\[\]-]*)\S*")
_QUOTATION = re.compile(r'("\$\w+")|".*', re.S)  # A name, or all the rest, since a value may hold quotes of its own.


def diagnosis(action: str, place: str, text: str, settings: Mapping[str, str]) -> CacheError:
    """Returns the error to report. It holds no value of the `settings`, other than a server's name."""
    summary, _, details = text.partition("\n\nDebug source:")
    answer = re.search(r"status code: (\d{3})((?: [A-Z][a-z]+)*)", summary)
    status, code = int(answer[1]) if answer else 0, "".join(re.findall(r"<Code>(\w+)</Code>", summary)[:1])
    if answer:
        cause = f"the server answered {status}{answer[2]} {code}".strip()
    else:
        cause = _network_fault(summary, details) or _without_values(summary, settings)
    if status:
        is_transient = status in (408, 429) or (status >= 500 and status not in (501, 507)) or code == "RequestTimeout"
    else:
        is_transient = bool(re.search(r"HttpError|reqwest::Error", details) and not _named(_PERMANENT_FAULTS, details))
    if re.search(_CLOCK_SKEW, summary + details):
        reason, cause = ErrorReason.CLOCK_SKEW, f"this machine's clock is too far from the server's: {cause}"
    elif re.search(_IDENTITY_SERVICE, summary):
        # A new node's metadata server also refuses, until it has heard of the pod.
        reason, is_transient = ErrorReason.ACCESS_DENIED, is_transient or status in (403, 404)
        cause = f"no credentials were given, and the cloud's identity service gave none: {cause}"
    else:
        reason = _reason(action, status, code)
    return (TransientError if is_transient else CacheError)(reason, f"cannot {action} {place}: {cause}")


def _reason(action: str, status: int, code: str) -> ErrorReason:
    if status == 404 and code != "NoSuchUpload":
        return ErrorReason.BUCKET_NOT_FOUND
    if status == 507 or re.search("Quota|Full", code):
        return ErrorReason.STORE_FULL
    if status in (401, 403) or re.search("Token|Authoriz|Authentic", code):
        return ErrorReason.STORE_UNWRITABLE if action in ("write", "delete") else ErrorReason.ACCESS_DENIED
    return ErrorReason.STORE_UNAVAILABLE


def _network_fault(summary: str, details: str) -> str:
    url, fault = _URL.search(summary), _named(_PERMANENT_FAULTS | _TRANSIENT_FAULTS, details)
    return f"{_server_of(url)} {fault}" if url and fault else ""


def _without_values(text: str, settings: Mapping[str, str]) -> str:
    """Puts each setting's name for its value. Any other quotation goes, since it may be a part of one."""
    for name, value in sorted(settings.items(), key=lambda setting: -len(setting[1])):
        if value:
            text = re.sub(rf"(?<![\w$]){re.escape(value)}(?!\w)", f"${name}", text)
    return _QUOTATION.sub(lambda quoted: quoted[1] or "...", _URL.sub(_server_of, text))


def _server_of(url: re.Match[str]) -> str:
    return url["scheme"] + url["host"]


def _named(faults: dict[str, str], details: str) -> str:
    return next((words for sign, words in faults.items() if re.search(sign, details)), "")

"""The agent reaches a bucket through the model's proxy."""

import re
from collections.abc import Mapping

from compilecache.api.names import FROM_THE_MODEL, PROXY_VARIABLES

# No proxy reaches these, and a model that only fetches its weights has no need to list them.
_DIRECT = (".svc", ".cluster.local", "169.254.0.0/16", "metadata.google.internal")


def variables(present: Mapping[str, str], store: str) -> dict[str, str]:
    found = {}
    for name in PROXY_VARIABLES:
        spellings = (prefix + spelled for prefix in ("", FROM_THE_MODEL) for spelled in (name, name.lower()))
        if given := next((spelled for spelled in spellings if spelled in present), None):
            found[name] = present[given]
    if not found:
        return {}
    service = re.findall(r"[?&]endpoint=https?://([-\w]+)(?:[:/&]|$)", store)  # A name with no dot is the cluster's.
    return found | {"NO_PROXY": ",".join(filter(None, (found.get("NO_PROXY"), *_DIRECT, *service)))}

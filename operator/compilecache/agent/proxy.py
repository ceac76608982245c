"""The proxy variables with which the agent reaches a bucket. They are the model's."""

import re
from collections.abc import Mapping

from compilecache.api.names import FROM_THE_MODEL, PROXY_VARIABLES

# No proxy reaches these, and a model that only fetches its weights has no need to list them.
_DIRECT = (".svc", ".cluster.local", "169.254.0.0/16", "metadata.google.internal")


def variables(present: Mapping[str, str], store: str) -> dict[str, str]:
    def from_a_config_map(reference: re.Match[str]) -> str:
        """Expands $(NAME). The kubelet could not, since here the model's variables have a prefix."""
        return present.get(FROM_THE_MODEL + reference[1], reference[0])

    found = {}
    for name in PROXY_VARIABLES:
        spellings = (prefix + spelled for prefix in ("", FROM_THE_MODEL) for spelled in (name, name.lower()))
        if given := next((spelled for spelled in spellings if spelled in present), None):
            found[name] = re.sub(r"\$\((\w+)\)", from_a_config_map, present[given])
    # A reference that we cannot expand.
    found = {name: "" if "$(" in value else value for name, value in found.items()}
    if not found:
        return {}
    service = re.findall(r"[?&]endpoint=https?://([-\w]+)(?:[:/&]|$)", store)  # A name with no dot is the cluster's.
    return found | {"NO_PROXY": ",".join(filter(None, (found.get("NO_PROXY"), *_DIRECT, *service)))}

"""The settings of the operator, and of the built-in store. The chart writes them into one variable, as JSON."""

import os

import msgspec
from msgspec import Struct

from compilecache.support.objects import Object

VARIABLE = "COMPILECACHE_CONFIG"
POD_NAME, POD_ADDRESS = "POD_NAME", "POD_IP"


class Config(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    namespace: str
    service: str
    webhook_configuration: str  # Empty for the store, which leaves the authority and its trust to the operator.
    secret: str
    own_certificates: bool
    agent_image: str
    agent_pull_policy: str = "IfNotPresent"
    agent_pull_secrets: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()  # Empty for all.
    port: int = 9443
    metrics_port: int = 8080
    debug: bool = False
    store_host: str = ""  # Empty without a built-in store.
    store_secret: str = ""  # In which the operator keeps the built-in store's authority.
    store_labels: str = ""  # A selector of its pod.
    store_claim: str = ""  # If it is the chart's own, all of which the store may use.
    store_size: str = ""  # Otherwise, how much it may use.
    defaults: Object | None = None  # The spec of the CompileCaches that we make. None if we make none.

    @classmethod
    def from_environment(cls) -> "Config":
        return msgspec.json.decode(os.environ[VARIABLE], type=cls)

    @property
    def host(self) -> str:
        return f"{self.service}.{self.namespace}.svc"

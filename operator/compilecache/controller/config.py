"""The operator's settings. The chart writes them into one variable, as JSON."""

import os

import msgspec
from msgspec import Struct

VARIABLE = "COMPILECACHE_CONFIG"
POD_NAME, POD_ADDRESS = "POD_NAME", "POD_IP"


class Config(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    namespace: str
    service: str
    webhook_configuration: str
    secret: str
    own_certificates: bool
    agent_image: str
    agent_pull_policy: str = "IfNotPresent"
    agent_pull_secrets: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()  # Empty for all.
    port: int = 9443
    metrics_port: int = 8080
    debug: bool = False

    @classmethod
    def from_environment(cls) -> "Config":
        return msgspec.json.decode(os.environ[VARIABLE], type=cls)

    @property
    def host(self) -> str:
        return f"{self.service}.{self.namespace}.svc"

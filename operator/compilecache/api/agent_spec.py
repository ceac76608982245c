"""What a CompileCache says of the injected containers.

It is copied into pods, so whatever would make a pod invalid is refused here.
"""

from typing import Annotated, Literal

from msgspec import field

from compilecache.api.fields import DNS_NAME, ApiStruct, Quantity, doc, matching, rule, schema

_POD_FIELD = (
    r"metadata\.(name|namespace|uid)|metadata\.(labels|annotations)\[\x27[-A-Za-z0-9_./]+\x27\]"
    r"|spec\.(nodeName|serviceAccountName)|status\.(hostIP|podIP)s?"
)

Id = Annotated[int, schema(minimum=0, maximum=(1 << 31) - 1)]
Never = Annotated[bool, rule("!self", "the agent gets no privilege that the pod lacks")]


class Amounts(ApiStruct, frozen=True):
    cpu: Annotated[Quantity | None, doc("Cores.")] = None
    memory: Annotated[Quantity | None, doc("Bytes. A limit is never set below 128Mi.")] = None
    ephemeral_storage: Annotated[
        Quantity | None, doc("Bytes. A limit is set only in a pod that has one, or it would become the whole pod's.")
    ] = field(default=None, name="ephemeral-storage")


class Resources(ApiStruct, frozen=True):
    requests: Annotated[Amounts, doc("As in a container.")] = Amounts()
    limits: Annotated[Amounts, doc("As in a container.")] = Amounts()


class KeyReference(ApiStruct, frozen=True):
    name: Annotated[str, matching(DNS_NAME, "must be the name of an object in this namespace", 253)]
    key: Annotated[str, matching("[-._A-Za-z0-9]+", "must be the name of a key", 253)]
    optional: bool | None = None  # Ignored: we always make the reference optional.


class FieldReference(ApiStruct, frozen=True):
    field_path: Annotated[str, matching(_POD_FIELD, "name a field of the pod, like status.hostIP", 350)]


class Source(ApiStruct, frozen=True):
    secret_key_ref: KeyReference | None = None
    config_map_key_ref: KeyReference | None = None
    field_ref: FieldReference | None = None


class Variable(ApiStruct, frozen=True):
    name: Annotated[
        str,
        matching("[A-Za-z_][A-Za-z0-9_]*", "write a variable's name, like HTTPS_PROXY", 128),
        rule("!self.startsWith('COMPILECACHE_')", "those variables are the operator's"),
    ]
    value: Annotated[str, schema(maxLength=16384)] | None = None
    value_from: (
        Annotated[
            Source,
            rule(
                "[has(self.secretKeyRef), has(self.configMapKeyRef), has(self.fieldRef)].exists_one(given, given)",
                "set exactly one of secretKeyRef, configMapKeyRef and fieldRef",
            ),
        ]
        | None
    ) = None


class Capabilities(ApiStruct, frozen=True):
    add: tuple[Annotated[str, schema(enum=["DAC_OVERRIDE", "DAC_READ_SEARCH"])], ...] | None = None
    drop: tuple[str, ...] | None = None


class Profile(ApiStruct, frozen=True):
    type: Literal["RuntimeDefault", "Localhost", "Unconfined"]
    localhost_profile: str | None = None


CheckedProfile = Annotated[
    Profile, rule("has(self.localhostProfile) == (self.type == 'Localhost')", "Localhost alone takes localhostProfile")
]


class SELinuxOptions(ApiStruct, frozen=True):
    user: str | None = None
    role: str | None = None
    type: str | None = None
    level: str | None = None


class SecurityContext(ApiStruct, frozen=True):
    run_as_user: Id | None = None
    run_as_group: Id | None = None
    run_as_non_root: bool | None = None
    read_only_root_filesystem: bool | None = None
    allow_privilege_escalation: Never | None = None
    privileged: Never | None = None
    capabilities: Capabilities | None = None
    seccomp_profile: CheckedProfile | None = None
    app_armor_profile: CheckedProfile | None = None
    se_linux_options: SELinuxOptions | None = None


class Agent(ApiStruct, frozen=True):
    resources: Annotated[
        Resources, doc("For both injected containers. They are adjusted to keep the pod Guaranteed and admissible.")
    ] = Resources()
    env: Annotated[
        tuple[Annotated[Variable, rule("!has(self.value) || !has(self.valueFrom)", "set value or valueFrom")], ...],
        schema(maxItems=32, x_kubernetes_list_type="map", x_kubernetes_list_map_keys=["name"]),
        doc("As in a container. A Secret or ConfigMap that is missing leaves its variable unset."),
    ] = ()
    security_context: Annotated[
        Annotated[
            SecurityContext,
            rule(
                "!(has(self.runAsUser) && self.runAsUser == 0 && has(self.runAsNonRoot) && self.runAsNonRoot)",
                "runAsUser 0 contradicts runAsNonRoot",
            ),
        ]
        | None,
        doc("As in a container. Each field that is given replaces ours."),
    ] = None

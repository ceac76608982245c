"""What the user writes in a CompileCache."""

from typing import Annotated, Any, Literal

from msgspec import field

from compilecache.api.agent_spec import Agent
from compilecache.api.fields import DNS_LABEL, DNS_NAME, ApiStruct, Duration, Size, doc, matching, rule, schema
from compilecache.api.names import BUCKET_PATTERN, ENDPOINT_PATTERN, PUBLIC_KEY_PATTERN, REGION_PATTERN

_FEW = schema(maxItems=64)
_SEEN_IF_EMPTY = schema(nullable=True)  # The API server would drop it before the webhook could warn.
_PATH_PART = r"[A-Za-z0-9_][-A-Za-z0-9_.]*"
# Only the first release's frameworks. Later ones must not take away a name that a user's cache already has.
_RESERVED = [
    *("inductor", "triton", "jax", "extensions", "vllm", "sglang"),
    *("flashinfer", "deepgemm", "tilelang", "cutedsl", "cuda", "tmp"),
]
_UNIT = r"/|\*\*|([-A-Za-z0-9_.?]*\*?[-A-Za-z0-9_.?]*/){0,4}[-A-Za-z0-9_.?]*\*?[-A-Za-z0-9_.?]*(\{[-A-Za-z0-9_.,]+\})?"
_FACTOR = (
    r"image|imageID|fetched|command|shell|order|envFrom"
    r"|(arg|env|limit|volume|config|code|packages|init|sidecar|annotation):.+"
)

ClaimTemplate = Annotated[
    dict[str, Any],
    schema(
        required=["resources"],
        properties={
            "accessModes": {"type": "array", "items": {"type": "string"}, "default": ["ReadWriteMany"]},
            "resources": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        },
    ),
]


SecretName = Annotated[str, matching(f"({DNS_NAME})?", "must be the name of a Secret in this namespace", 253)]


class Bucket(ApiStruct, frozen=True):
    url: Annotated[
        str,
        matching(BUCKET_PATTERN, "write s3://bucket/prefix, gs://bucket/prefix or az://container/prefix", 512),
        doc("The bucket, and a prefix in it."),
    ]
    secret_name: Annotated[
        SecretName, doc("Credentials such as AWS_ACCESS_KEY_ID, and a ca.crt. Without any, the pod's identity is used.")
    ] = ""
    endpoint: Annotated[
        str,
        matching(ENDPOINT_PATTERN, "write a URL like https://s3.example.com", 512),
        doc("For a server other than the cloud's own."),
    ] = ""
    region: Annotated[str, matching(REGION_PATTERN, "write a region like us-east-1", 64), doc("For S3.")] = ""


class Storage(ApiStruct, frozen=True):
    claim_name: Annotated[
        Annotated[str, matching(DNS_NAME, "must be the name of a PersistentVolumeClaim in this namespace", 253)] | None,
        _SEEN_IF_EMPTY,
        doc("A PersistentVolumeClaim in this namespace that every node can mount."),
    ] = None
    claim_template: Annotated[
        ClaimTemplate | None,
        _SEEN_IF_EMPTY,
        doc("The spec of a claim to create once, as compilecache-NAME. It outlives the CompileCache."),
    ] = None
    bucket: Annotated[
        Bucket | None, _SEEN_IF_EMPTY, doc("A bucket, for clusters with no volume that every node can mount.")
    ] = None
    sub_path: Annotated[
        Annotated[str, matching(f"{_PATH_PART}(/{_PATH_PART})*", "write a relative path like team/llama", 200)] | None,
        doc("The store's folder. It defaults to the name, so that caches do not prune each other."),
    ] = None
    single_node: Annotated[bool, doc("All pods run on one node, so a ReadWriteOnce claim will do.")] = False


class ExtraCache(ApiStruct, frozen=True):
    name: Annotated[
        str,
        matching(DNS_LABEL, "use lower-case letters, digits and dashes", 63),
        rule(f"!(self in {_RESERVED})", "that name is built in; choose another"),
        doc("Its folder in the cache root."),
    ]
    env: Annotated[
        str,
        matching("[A-Za-z_][A-Za-z0-9_]*", "write a variable's name, like MY_CACHE_DIR", 128),
        rule(
            "!(self in ['TMPDIR', 'HOME', 'PATH'])", "that would share more than a cache; name the cache's own variable"
        ),
        doc("The variable to point at that folder."),
    ]
    value: Annotated[
        str,
        schema(maxLength=512),
        rule("self.contains('{dir}')", "write {dir} where the folder goes, as in {dir}/tuning.json"),
        doc("What the variable holds. {dir} stands for the folder."),
    ] = "{dir}"
    unit: Annotated[
        str,
        matching(_UNIT, "write a pattern like */ or *.{bin,json}, with at most one * in each name", 128),
        doc("What is valid by itself: ** for each file, */ for each subfolder, *.{a,b} for pairs. Else all is one."),
    ] = ""


class Seed(ApiStruct, frozen=True, kw_only=True):
    source: Annotated[
        str,
        matching(r"(/[-A-Za-z0-9_.+@= ]+)+/?", "write a folder like /root/.cache/vllm", 512),
        doc("A folder in the model's image."),
    ] = field(name="from")
    to: Annotated[
        str,
        matching(rf"{_PATH_PART}(/\.?{_PATH_PART})*", "write a path from the cache root, like vllm", 256),
        doc("Where it goes in the cache root, such as a framework's name."),
    ]


Factor = Annotated[str, matching(_FACTOR, "name a factor like env:GIT_SHA, arg:--port, volume:logs or image", 256)]


class KeyOptions(ApiStruct, frozen=True):
    salt: Annotated[str, schema(maxLength=256), doc("Change it to start every pod afresh.")] = ""
    ignore: Annotated[
        tuple[Factor, ...], _FEW, doc("Factors that do not change what is compiled, such as env:GIT_SHA or env:DD_*.")
    ] = ()
    count: Annotated[
        tuple[Factor, ...], _FEW, doc("Factors that count although they are harmless to engines, such as arg:--port.")
    ] = ()
    rank_label: Annotated[str, schema(maxLength=317), doc("A pod label that tells the members of a group apart.")] = ""
    inherit: Annotated[bool, doc("Restore what is safe from the nearest key on a miss, and from other ranks.")] = True
    inherit_graphs: Annotated[
        bool, doc("Inherit Inductor's graphs too. Results are silently wrong if a custom operator has changed.")
    ] = False


class Limits(ApiStruct, frozen=True):
    pod_size: Annotated[Size, doc("The largest cache, unpacked, that a pod restores or saves.")] = "20Gi"
    load_timeout: Annotated[Duration, doc("After this long, the pod starts cold.")] = "2m"


class Retention(ApiStruct, frozen=True):
    max_size: Annotated[Size, doc("Past this, the least recently used keys are dropped.")] = "100Gi"
    max_age: Annotated[
        Duration | None, doc("Keys unused for this long are dropped. Read-only use leaves no trace, so it is off.")
    ] = None


class Signing(ApiStruct, frozen=True):
    secret_name: Annotated[
        SecretName, doc("Holds the Ed25519 private key that pods sign with, and trust. Without one, pods only read.")
    ] = ""
    trusted_keys: Annotated[
        tuple[
            Annotated[
                str,
                schema(maxLength=256),
                rule(
                    f"self.matches('{PUBLIC_KEY_PATTERN}')", "give an Ed25519 public key: openssl pkey -pubout -in KEY"
                ),
            ],
            ...,
        ],
        _FEW,
        doc("Other public keys whose layers load, as PEM or as its one line of base64."),
    ] = ()


class Spec(ApiStruct, frozen=True):
    storage: Annotated[
        Storage,
        rule(
            "[has(self.claimName), has(self.claimTemplate), has(self.bucket)].filter(given, given).size() <= 1",
            "set at most one of claimName, claimTemplate and bucket",
        ),
        doc("Where the shared store lives. With no claim and no bucket, it is the chart's built-in store."),
    ] = Storage()
    mode: Annotated[
        Literal["ReadWrite", "ReadOnly", "Disabled"],
        doc("What new pods do. Disabled is a kill switch that needs no edit of a workload."),
    ] = "ReadWrite"
    frameworks: Annotated[
        tuple[str, ...] | None,
        _FEW,
        doc("The caches to share. `default` stands for those that are on without this list."),
    ] = None
    extra_caches: Annotated[
        tuple[ExtraCache, ...],
        schema(maxItems=16, x_kubernetes_list_type="map", x_kubernetes_list_map_keys=["name"]),
        doc("Other caches that a variable can move."),
    ] = ()
    bytecode: Annotated[bool, doc("Keep Python's bytecode too, for an image that ships none. It needs sh there.")] = (
        False
    )
    seed: Annotated[
        tuple[Seed, ...],
        schema(maxItems=16),
        doc("Caches in the model's image, which our variables would hide. It needs sh and cp there."),
    ] = ()
    override_env: Annotated[bool, doc("Replace cache variables that the model container sets itself.")] = False
    exclude: Annotated[
        tuple[Annotated[str, schema(minLength=1, maxLength=256)], ...],
        _FEW,
        doc("Never saved: names such as *.log, or paths from the cache root such as vllm/logs/."),
    ] = ()
    key: Annotated[KeyOptions, doc("Which pods share a cache.")] = KeyOptions()
    live_sharing: Annotated[bool, doc("Running pods pick up what others compile. Never within a group.")] = False
    healing: Annotated[
        Literal["Auto", "Report", "Off"] | bool,  # YAML reads an unquoted Off as false.
        doc("What happens when models fail on what they restored. Report only says so. It holds for running pods too."),
    ] = "Auto"
    limits: Annotated[Limits, doc("What the cache may cost a pod.")] = Limits()
    retention: Annotated[Retention, doc("What the store keeps.")] = Retention()
    signing: Annotated[
        Annotated[
            Signing,
            rule(
                "has(self.secretName) && self.secretName != '' || has(self.trustedKeys) && size(self.trustedKeys) > 0",
                "set secretName, trustedKeys or both",
            ),
        ]
        | None,
        doc("Only layers that a trusted key has signed are loaded."),
    ] = None
    agent: Annotated[Agent, doc("The injected containers.")] = Agent()

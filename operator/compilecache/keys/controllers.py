"""What each controller adds to a pod: names and addresses, which never count in a key, and what marks a rank.

They are from the controllers' source. Sizes and settings that a controller adds count like the user's own.
"""

from collections.abc import Mapping

from msgspec import Struct

LWS = "leaderworkerset.sigs.k8s.io"
JOB_INDEX = "batch.kubernetes.io/job-completion-index"
JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
POD_INDEX = "apps.kubernetes.io/pod-index"
_AIBRIX = "stormservice.orchestration.aibrix.ai"
_GROVE_INDEX = "grove.io/podclique-pod-index"


class Controller(Struct, frozen=True):
    """What one controller adds to its pods.

    Each text holds patterns with the wildcards of file names, separated by spaces.
    """

    # For names that a user might choose too: a label or annotation that the pod must have. {} stands for its value.
    only_with: str = ""
    confirmed_by: str = ""  # If others have that one too: a label as NAME=VALUE, or a variable as env:NAME.
    variables: str = ""
    names: str = ""  # Those variables that may also pick a model. They count if the spec refers to them.
    options: str = ""  # Flags that take a value, without their dashes.
    init_containers: str = ""
    sources: str = ""  # Secrets, ConfigMaps and claims behind volumes.
    volumes: str = ""  # Volumes whose name is generated, and whose source counts.
    metadata: str = ""  # Labels and annotations, where a container reads them.
    address: str = ""  # A regex for a host's name in any text.
    claims: str = ""  # Resource claims whose template is generated for each replica.
    # Variables and flags whose value is JSON, by their factors: the paths in it that count.
    documents: Mapping[str, str] = {}
    rank_labels: str = ""
    rank_variable: str = ""  # Where no label gives the rank. It is one only if `size` is above 1.
    size: str = ""  # A label or a variable with the number of pods in a group.
    # An index that tells copies apart, and so is a rank only if the pod's spec uses it: its variable, and its label.
    indexes: Mapping[str, str] = {}
    ranked_if: tuple[str, str] = ("", "")  # A label, and the patterns of its values that make those indexes ranks.
    group_labels: str = ""  # Their values name one job. The first is on each of its pods.
    leader_labels: str = ""  # In a worker's key, their values stand for the leader's spec, which may name the model.
    name_labels: str = ""  # Their values name the workload, as its user does.


KUBERNETES = Controller(
    metadata="""
        kubernetes.io/* batch.kubernetes.io/* apps.kubernetes.io/* statefulset.kubernetes.io/* topology.kubernetes.io/*
        k8s.io/* *.k8s.io/* app job-name pod-template-hash pod-template-generation
        controller-revision-hash controller-uid
    """,
    rank_labels=JOB_INDEX,
    indexes={"HOSTNAME": POD_INDEX},
)

ARGO_ROLLOUTS = Controller(metadata="rollouts-pod-template-hash")

LEADER_WORKER_SET = Controller(
    variables="LWS_LEADER_ADDRESS LWS_WORKER_INDEX TPU_NAME TPU_WORKER_HOSTNAMES TPU_PROCESS_ADDRESSES",
    rank_labels=f"{LWS}/worker-index",
    group_labels=f"{LWS}/name {LWS}/template-revision-hash",
    name_labels=f"{LWS}/name",
)

JOBSET = Controller(
    rank_labels="jobset.sigs.k8s.io/replicatedjob-name jobset.sigs.k8s.io/job-index",
    group_labels=JOBSET_NAME,
    name_labels=JOBSET_NAME,
)

KUBERAY = Controller(
    variables="""
        RAY_IP FQ_RAY_IP RAY_ADDRESS RAY_CLUSTER_NAME RAY_CLOUD_INSTANCE_ID
        RAY_AUTH_TOKEN RAY_external_storage_namespace
    """,
    sources="ray-head-secret-* ray-worker-secret-*",
    metadata="ray.io/*",
    address=r"[a-z0-9][-a-z0-9]{0,62}-head-svc\b(\.[-a-z0-9]+)*",
    rank_labels="ray.io/node-type ray.io/group ray.io/replica-host-index",
    group_labels="ray.io/cluster",
    name_labels="ray.io/cluster",
)

KSERVE = Controller(
    variables="INFERENCE_SERVICE_NAME K_SERVICE K_CONFIGURATION K_REVISION",
    names="INFERENCE_SERVICE_NAME K_SERVICE K_CONFIGURATION",
    init_containers="llm-d-routing-sidecar",
    sources="*-kserve-self-signed-certs",
    metadata="*.kserve.io/* *.knative.dev/*",
    name_labels="serving.kserve.io/inferenceservice serving.knative.dev/service",
)
# A custom server may pick its model by the service's name. One whose model has an address does not.
KSERVE_MODEL_ADDRESS = "internal.serving.kserve.io/storage-initializer-sourceuri"
KSERVE_RUNTIME = Controller(
    only_with=KSERVE_MODEL_ADDRESS,
    variables="MODEL_NAME MLSERVER_MODEL_NAME ISVC_NAME HEAD_SVC WORKER_SVC",
    names="MODEL_NAME MLSERVER_MODEL_NAME ISVC_NAME",
    options="model-name",
)

# The Training Operator's PyTorchJob and JAXJob, and Trainer's TrainJob, which runs as a JobSet.
KUBEFLOW = Controller(
    variables="""
        MASTER_ADDR PET_MASTER_ADDR PET_RDZV_ENDPOINT COORDINATOR_ADDRESS JAX_COORDINATOR_ADDRESS
        KUBEFLOW_TRAINER_SERVER_URL
    """,
    options="rdzv-endpoint",
    init_containers="init-pytorch",
    sources="*-mpi-ssh-auth *-mpi-hostfile",
    metadata="*.kubeflow.org/*",
    rank_labels="training.kubeflow.org/replica-type training.kubeflow.org/replica-index",
    group_labels="training.kubeflow.org/job-name",
    name_labels="training.kubeflow.org/job-name",
)

VOLCANO = Controller(
    only_with="volcano.sh/job-name",
    variables="VC_*_HOSTS VC_*_NUM MPI_HOST",  # VC_*_NUM is a reference to the job's ConfigMap, and shows no number.
    init_containers="wait-for-master",
    sources="{}-svc {}-ssh {}-pvc-????????????",
    volumes="{}-????????????",
    metadata="volcano.sh/*",
    rank_labels="volcano.sh/task-spec volcano.sh/task-index",
    group_labels="volcano.sh/job-name",
)

KAITO = Controller(only_with="kaito.sh/workspace", options="ray-address", metadata="kaito.sh/* *.kaito.sh/*")

GROVE = Controller(
    variables="GROVE_PCS_NAME GROVE_PCS_INDEX GROVE_PCLQ_NAME GROVE_PCSG_NAME GROVE_PCSG_INDEX GROVE_HEADLESS_SERVICE",
    names="GROVE_PCS_NAME",
    init_containers="grove-initc",
    sources="*-ic-sat",
    claims="mnnvl-claim",
    metadata="grove.io/*",
    indexes={"GROVE_PCLQ_POD_INDEX": _GROVE_INDEX},
    ranked_if=("grove.io/podclique", "*-ldr *-wkr"),  # Dynamo's cliques of a model that spans nodes.
    group_labels="grove.io/podcliquescalinggroup grove.io/podcliquescalinggroup-replica-index",
)

DYNAMO = Controller(
    variables="DYN_NAMESPACE DYN_NAMESPACE_WORKER_SUFFIX DYN_PARENT_DGD_K8S_* DYNAMO_LEADER_ADDRESS",
    names="DYN_PARENT_DGD_K8S_NAME",
    options="master-addr data-parallel-address dist-init-addr",
    init_containers="wait-for-leader-mp",
    sources="*-wait-leader-script",
)

AIBRIX = Controller(
    variables="STORM_SERVICE_NAME ROLESET_NAME ROLESET_INDEX ROLE_TEMPLATE_HASH PODSET_NAME",
    names="STORM_SERVICE_NAME",
    metadata=f"{_AIBRIX}/* storm-service-name roleset-name role-template-hash",
    rank_labels=f"{_AIBRIX}/pod-group-index",
    indexes={"ROLE_REPLICA_INDEX": f"{_AIBRIX}/role-replica-index"},
    group_labels=f"{_AIBRIX}/podset-name",
)

MPI_JOB = Controller(
    only_with="training.kubeflow.org/job-name",
    confirmed_by="training.kubeflow.org/operator-name=mpi*",
    sources="{}-ssh {}-config",
)

_RBG = "rbg.workloads.x-k8s.io"
ROLE_BASED_GROUP = Controller(
    variables="RBG_GROUP_NAME RBG_ROLE_INSTANCE_NAME RBG_LWP_LEADER_ADDRESS",
    names="RBG_GROUP_NAME",
    metadata=f"{_RBG}/role-instance-* {_RBG}/component-index {_RBG}/component-id",
    indexes={"RBG_ROLE_INDEX": f"{_RBG}/role-instance-index"},
    group_labels=f"{_RBG}/role-instance-name",
    name_labels=f"{_RBG}/group-name",
)
ROLE_INSTANCE = Controller(
    indexes={"RBG_LWP_WORKER_INDEX": f"{_RBG}/component-index"},
    ranked_if=(f"{_RBG}/component-size", "[2-9] [1-9][0-9]*"),
    size=f"{_RBG}/component-size",
    leader_labels=f"{_RBG}/group-name {_RBG}/*revision*",
)

KTHENA = Controller(
    only_with="modelserving.volcano.sh/name",
    variables="ENTRY_ADDRESS WORKER_INDEX",
    metadata="modelserving.volcano.sh/group-name modelserving.volcano.sh/role-id",
    rank_variable="WORKER_INDEX",
    size="GROUP_SIZE",
    group_labels="modelserving.volcano.sh/group-name modelserving.volcano.sh/role-id",
    leader_labels="modelserving.volcano.sh/name modelserving.volcano.sh/*revision*",
    name_labels="modelserving.volcano.sh/name",
)

# A step's parameters count. Artifacts that it gets from a bucket are data, like the files on a volume.
ARGO_WORKFLOWS = Controller(
    only_with="workflows.argoproj.io/workflow",
    variables="ARGO_NODE_ID ARGO_DEADLINE ARGO_WORKFLOW_NAME ARGO_WORKFLOW_UID ARGO_POD_NAME ARGO_POD_UID TRACEPARENT",
    metadata="workflows.argoproj.io/*",
    documents={"env:ARGO_TEMPLATE": "script.source inputs.artifacts.raw inputs.artifacts.git inputs.artifacts.http"},
)
KUBEFLOW_PIPELINES = Controller(
    only_with="pipeline/runid",
    variables="KFP_RETRY_INDEX KFP_MLFLOW_CONFIG",
    options="pipeline-name run-id execution-id pod-name pod-uid",
    metadata="pipeline/runid",
    documents={"arg:--executor_input": "inputs.parameterValues"},
)

# Not --inputs. It names a file with the task's parameters, which we cannot read.
FLYTE = Controller(
    only_with="execution-id",
    confirmed_by="env:FLYTE_INTERNAL_*",
    variables="FLYTE_ATTEMPT_NUMBER FLYTE_INTERNAL_EXECUTION_ID FLYTE_EXECUTION_URL",
    options="output-prefix raw-output-data-prefix checkpoint-path prev-checkpoint",
    metadata="execution-id",
)

AIRFLOW = Controller(
    only_with="dag_id",
    variables="AIRFLOW_CTX_DAG_RUN_ID AIRFLOW_CTX_TRY_NUMBER AIRFLOW_CTX_EXECUTION_DATE AIRFLOW_CTX_LOGICAL_DATE",
    metadata="run_id try_number",
)

# Where one runs another's pods, the inner one comes first.
CONTROLLERS = (
    *(LEADER_WORKER_SET, JOBSET, KUBERAY, KUBEFLOW, VOLCANO, GROVE, AIBRIX, ROLE_BASED_GROUP, ROLE_INSTANCE, KTHENA),
    *(MPI_JOB, ARGO_WORKFLOWS, KUBEFLOW_PIPELINES, FLYTE, AIRFLOW),
    *(KUBERNETES, ARGO_ROLLOUTS, KSERVE, KSERVE_RUNTIME, KAITO, DYNAMO),
)


# The variables and flags that tell a process its rank, and the size of its job. Users write these too.
RANK_FACTORS = """
    env:RANK env:NODE_RANK env:PET_NODE_RANK env:PROCESS_ID env:JAX_PROCESS_ID env:TPU_WORKER_ID
    env:V[CK]_TASK_INDEX env:POD_GROUP_INDEX env:ROLE_REPLICA_INDEX env:GROVE_PCLQ_POD_INDEX
    arg:--node?rank arg:--machine?rank arg:--process?id arg:--data?parallel?rank arg:--data?parallel?start?rank
"""
SIZE_FACTORS = """
    env:WORLD_SIZE env:NNODES env:PET_NNODES env:NUM_NODES env:NUM_PROCESSES env:JAX_NUM_PROCESSES
    env:LWS_GROUP_SIZE env:POD_GROUP_SIZE env:GROVE_PCSG_TEMPLATE_NUM_PODS
"""
# Those that count pods, and not processes, as WORLD_SIZE does.
GROUP_SIZE_VARIABLES = (
    "PET_NNODES",
    "NNODES",
    "NUM_NODES",
    "NUM_PROCESSES",
    "POD_GROUP_SIZE",
    "GROVE_PCSG_TEMPLATE_NUM_PODS",
)

PYTHON ?= python3
# Anything that builds and pushes like docker does, such as podman.
BUILDER ?= docker
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
TAG ?= $(VERSION)
# Such as linux/amd64,linux/arm64, under one name. If empty, this machine's alone.
PLATFORMS ?=
# Of the machine that the GPU kit is for.
PYTHON_VERSION ?= 3.12

RECIPE = $(if $(BASE),--build-arg "BASE=$(BASE)") -f images/$$part/Containerfile
ifeq ($(PLATFORMS),)
BUILD_AND_PUSH = $(BUILDER) build $(RECIPE) -t "$$image" . && $(BUILDER) push "$$image"
else ifeq ($(filter podman buildah,$(notdir $(BUILDER))),)
BUILD_AND_PUSH = $(BUILDER) buildx build $(RECIPE) --platform "$(PLATFORMS)" -t "$$image" --push .
else
# These add to a list that exists, so an earlier one goes first.
BUILD_AND_PUSH = { $(BUILDER) manifest rm "$$image" || $(BUILDER) rmi "$$image" || true; } >/dev/null 2>&1 \
  && $(BUILDER) build $(RECIPE) --platform "$(PLATFORMS)" --manifest "$$image" . \
  && $(BUILDER) manifest push --all "$$image" "docker://$$image"
endif

# Many images set it, and each command that a test runs would then compile our source again.
unexport PYTHONDONTWRITEBYTECODE

READY := .venv/ready
PYTEST := .venv/bin/pytest --dist loadgroup --no-loadscope-reorder
CLUSTER := hack/cluster/cluster
WITH_TOOLS := PATH="$${CLUSTER_DIR:-/var/tmp/compilecache-cluster}/tools/bin:$$PATH"

.PHONY: demo test test-cluster test-fast test-engines test-vllm test-newest-torch lint generate bench gpu-kit soak images release tools base-image

demo: $(READY)
	@.venv/bin/python -m hack.demo

# All that needs no cluster. ARGS go to pytest: make test ARGS=tests/engine
test: $(READY) tools
	$(PYTEST) --numprocesses 3 -m "not cluster" $(ARGS)

# These mostly wait, so they take more workers than there are cores.
test-cluster: $(READY) tools
	$(PYTEST) --numprocesses 5 -m cluster $(ARGS)

# No cluster, compiler or server. The control plane runs against an API server in memory, on a virtual clock.
test-fast: $(READY)
	.venv/bin/pytest --numprocesses auto --dist worksteal tests/controller tests/injection $(ARGS)

# What is too heavy for `make test`: a real vLLM on the cluster, and the frameworks' tests on the newest torch.
test-engines: $(READY) tools
	.venv/bin/python -m hack.engines
	$(MAKE) --jobs 2 --output-sync --keep-going test-vllm test-newest-torch

test-vllm:
	.venv/bin/pytest -o faulthandler_timeout=3600 tests/engines

test-newest-torch:
	"$${ENGINES_DIR:-/var/tmp/compilecache-engines}/newest-torch/bin/pytest" tests/frameworks

lint: $(READY) tools
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/python hack/generate.py --check
	$(WITH_TOOLS) helm lint --strict charts/compilecache
	$(WITH_TOOLS) actionlint

generate: $(READY)
	.venv/bin/python hack/generate.py

bench: $(READY) tools
	.venv/bin/python -m benchmarks $(ARGS)

# It needs only pip, so it does not set up .venv.
gpu-kit:
	$(PYTHON) -m gpu_kit.build "$(PYTHON_VERSION)" dist/gpu-kit

soak: $(READY) tools
	.venv/bin/python -m hack.soak $(ARGS)

images:
	@test -n "$(REGISTRY)" || { echo "usage: make images REGISTRY=registry.example.com/team" >&2; exit 2; }
	for part in agent operator; do \
	  image="$(REGISTRY)/compilecache-$$part:$(TAG)"; \
	  $(BUILD_AND_PUSH) || exit 1; \
	done

# It needs helm, skopeo and syft, and not .venv.
release: PLATFORMS = linux/amd64,linux/arm64
release:
	@test -n "$(REGISTRY)" || { echo "usage: make release REGISTRY=registry.example.com/team" >&2; exit 2; }
	$(PYTHON) -m hack.release check "$(firstword $(BUILDER))"
	$(MAKE) images TAG="$(VERSION)" PLATFORMS="$(PLATFORMS)"
	$(PYTHON) -m hack.release publish "$(REGISTRY)" "$(VERSION)" "$(PLATFORMS)"

tools:
	@if $(CLUSTER) check >/dev/null 2>&1; then $(CLUSTER) deps; fi

# The first cluster test builds it otherwise.
base-image: tools
	@if $(CLUSTER) check >/dev/null 2>&1; then $(CLUSTER) base; fi

$(READY): pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable '.[operator,registry,dev]'
	touch $@

# Images, the CRD, and the tests on a cluster. Included by the Makefile.

DOCKER ?= docker
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
IMAGES ?= control worker-cpu worker-gpu
KIND_CLUSTER := inferpool-e2e
FAKE_GPUS := {"nvidia.com/gpu": "8"}

image = $(if $(REGISTRY),$(REGISTRY)/)inferpool-$(1):$(TAG)

.PHONY: crds images push e2e

crds: .venv
	$(BIN)/python -m inferpool_operator.crd > crds/inferencepools.yaml
	cp crds/inferencepools.yaml charts/inferpool/files/

images:
	for target in $(IMAGES); do \
		$(DOCKER) build --target $$target --tag $(call image,$$target) . || exit; \
	done

push:
	@test -n "$(REGISTRY)" || { echo "say where: make push REGISTRY=HOST/PATH" >&2; exit 2; }
	$(MAKE) images
	for target in $(IMAGES); do $(DOCKER) push $(call image,$$target) || exit; done
	@echo "helm upgrade --install inferpool charts/inferpool -n inferpool --create-namespace \\"
	@echo "  --set images.control=$(call image,control) \\"
	@echo "  --set images.workerCpu=$(call image,worker-cpu) \\"
	@echo "  --set images.workerGpu=$(call image,worker-gpu)"

E2E := E2E_CONTROL_IMAGE=$(call image,control) E2E_WORKER_IMAGE=$(call image,worker-cpu) \
	$(BIN)/pytest tests/e2e

# With KUBECONFIG, its cluster must have the images, or be able to pull them from REGISTRY.
e2e: .venv
ifdef KUBECONFIG
	$(E2E)
else
	@for tool in $(DOCKER) kind kubectl helm; do command -v $$tool > /dev/null || \
		{ echo "make e2e needs $$tool, or a cluster in KUBECONFIG" >&2; exit 2; }; done
	$(MAKE) images IMAGES="control worker-cpu"
	export KUBECONFIG=$$(mktemp) && kind create cluster --name $(KIND_CLUSTER) --wait 2m && \
	trap 'kind delete cluster --name $(KIND_CLUSTER); rm -f $$KUBECONFIG' EXIT && \
	kubectl patch node $(KIND_CLUSTER)-control-plane --subresource status --type merge \
		--patch '{"status": {"capacity": $(FAKE_GPUS), "allocatable": $(FAKE_GPUS)}}' && \
	kind load docker-image --name $(KIND_CLUSTER) $(call image,control) $(call image,worker-cpu) && \
	$(E2E)
endif

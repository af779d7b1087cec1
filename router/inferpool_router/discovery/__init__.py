"""Where workers come from: flags, `inferpool up`, or a Kubernetes cluster."""

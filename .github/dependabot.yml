version: 2
updates:
  - package-ecosystem: cargo
    directory: /
    schedule:
      interval: weekly
    groups:
      # Each kube release needs one version of k8s-openapi.
      kubernetes:
        patterns: [kube, kube-*, k8s-openapi]
      aws:
        patterns: [aws-*]
      compatible:
        update-types: [minor, patch]
  - package-ecosystem: github-actions
    directory: /
    schedule:
      interval: weekly
    groups:
      actions:
        patterns: ["*"]
  - package-ecosystem: docker
    directory: /
    schedule:
      interval: weekly
    ignore:
      # It follows rust-version in Cargo.toml.
      - dependency-name: rust
